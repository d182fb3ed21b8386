redis_url: ${REDIS_URL}
keys:
  app: {key: "${APP_KEY}", requests_per_minute: 6000}
  ops: {key: "${OPS_KEY}", admin: true}
upstreams:
  jev: {provider: typesafe, api_key: "${TYPESAFE_API_KEY}"}
  openai: {provider: openai, api_key: "${OPENAI_API_KEY}"}
default_model: auto
models:
  auto:
    # This file has no maps yet. To fit them, in this directory: probity calibrate auto FILE -o auto.calibration.json
    calibration: auto.calibration.json
    targets:
      - {upstream: jev, model: jev-latest}
      - {upstream: openai, model: gpt-6-luna}
