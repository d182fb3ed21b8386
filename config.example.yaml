# Copy to probity.yaml, and run `probity check`. docs/configuration.md has every setting.
server: {host: 127.0.0.1, port: 8080, workers: 1}
# redis_url: ${REDIS_URL}          # shares rates, spend and the cache between machines
journal: {keep_days: 30}           # keeps each decision, for `probity journal`

keys:                              # who may call, with Bearer or x-goog-api-key
  app:
    key: ${APP_KEY}
    models: [triage]
    requests_per_minute: 600
    daily_budget_usd: 5
    monthly_budget_usd: 100
  ops:
    key: ${OPS_KEY}
    admin: true                    # may also read /metrics and the console's status

upstreams:
  jev: {provider: typesafe, api_key: "${TYPESAFE_API_KEY}"}
  openai: {provider: openai, api_key: "${OPENAI_API_KEY}"}
  gemini: {provider: gemini, api_key: "${GEMINI_API_KEY}"}

default_model: triage
models:
  # Jev first. If it fails, OpenAI takes three calls in four and Gemini the rest.
  # A target with no price gets the published one.
  triage:
    targets:
      - {upstream: jev, model: jev-latest}
      - {upstream: openai, model: gpt-6-luna, priority: 1, weight: 3}
      - upstream: gemini
        model: gemini-decision-2
        priority: 1
        usd_per_million_input_tokens: 0.10
        ignore: [safety_identifier]

  # A pattern. A target with no model gets the name that the caller sent.
  "jev-*":
    targets: [{upstream: jev}]
