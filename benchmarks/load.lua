-- A wrk script that posts the bodies in a directory round-robin, and prints the result as JSON.
-- Arguments: directory, body count, maximum pause in milliseconds.
local requests, index, max_pause_ms = {}, 0, 0

function init(args)
  for number = 1, tonumber(args[2]) do
    local file = io.open(args[1] .. "/" .. number, "rb")
    requests[number] = wrk.format("POST", nil, nil, file:read("*a"))
    file:close()
  end
  max_pause_ms = tonumber(args[3])
end

function request()
  index = index % #requests + 1
  return requests[index]
end

-- Random pauses desynchronize connections that started at the same time.
if os.getenv("PAUSES") == "true" then
  function delay() return math.random(0, max_pause_ms) end
end

function done(summary, latency)
  local errors = summary.errors
  print(string.format('{"calls":%d,"seconds":%f,"errors":%d,"p50":%f,"p99":%f,"max":%f}',
    summary.requests, summary.duration / 1e6, errors.connect + errors.read + errors.write + errors.status + errors.timeout,
    latency:percentile(50) / 1000, latency:percentile(99) / 1000, latency.max / 1000))
end
