"""The Lua scripts that `redis_backend.py` runs. docs/state.md lists the keys.

The rate and spend scripts have counterparts in `sqlite_tables.py`, and the same tests run against both.

Spend keys have a TTL, so Redis evicts them under `volatile-lru`, the default of managed services. Two hashes with no
TTL guard against that. `spend-backup:YYYY-MM` has a copy of each `spend:KEY:DAY` hash of the month, from which a read
repairs it. `account-counts` has the size of each `ledger:DAY` hash, so that CHECK detects a missing one.
"""

from .backend import BUCKET_SECONDS, COMMITMENT_TTL_SECONDS, RETENTION_DAYS

PREFIX = "probity:v1"

_HEARTBEAT_TTL_SECONDS = 5
_MIN_SECONDS_BETWEEN_RESTORES = 60

_PRELUDE = f"""
local prefix, clock = '{PREFIX}:', redis.call('TIME')
local now = clock[1] + clock[2] / 1e6
"""

# Returns a table of USD by process, after making the spend hash and its backup equal.
_LOAD_SPEND = f"""
local function load_spend(key, day)
  local name, backup_name = prefix .. 'spend:' .. key .. ':' .. day, prefix .. 'spend-backup:' .. string.sub(day, 1, 7)
  local fields, encoded_backup = redis.call('HGETALL', name), redis.call('HGET', backup_name, day .. ' ' .. key)
  local spend, backup, is_backup_stale = {{}}, encoded_backup and cjson.decode(encoded_backup) or {{}}, false
  for index = 1, #fields, 2 do
    spend[fields[index]] = fields[index + 1]
    is_backup_stale = is_backup_stale or backup[fields[index]] ~= fields[index + 1]
  end
  for process, usd in pairs(backup) do
    if spend[process] ~= usd and tonumber(spend[process] or -1) < tonumber(usd) then
      spend[process] = usd
      redis.call('HSET', name, process, usd)
      redis.call('EXPIRE', name, {(RETENTION_DAYS + 1) * 86400})
      redis.call('HSET', prefix .. 'losses', 'is_pending', 1)
    end
  end
  if is_backup_stale then redis.call('HSET', backup_name, day .. ' ' .. key, cjson.encode(spend)) end
  return spend
end
"""

# ARGV: key, excluded process, today, the days to read, and optionally the excluded process's commitment.
# Returns the dollars of each day, and then today's reserved dollars, separated by spaces.
READ_SPEND = f"""{_PRELUDE}{_LOAD_SPEND}
local key, excluded_process, today, totals, spend_today = ARGV[1], ARGV[2], ARGV[3], {{}}
for day in string.gmatch(ARGV[4], '%S+') do
  local spend, total = load_spend(key, day), 0
  for process, usd in pairs(spend) do
    if process ~= excluded_process then total = total + usd end
  end
  totals[#totals + 1] = total == 0 and '0' or string.format('%.17g', total)
  if day == today then spend_today = spend end
end
local commitments_name, reserved_usd = prefix .. 'commitments:' .. key .. ':' .. today, 0
if ARGV[5] then
  redis.call('HSET', commitments_name, excluded_process, ARGV[5] .. ' ' .. clock[1])
  redis.call('EXPIRE', commitments_name, {COMMITMENT_TTL_SECONDS})
end
local commitments = spend_today and redis.call('HGETALL', commitments_name) or {{}}
for index = 1, #commitments, 2 do
  local process, usd, updated_at = commitments[index], string.match(commitments[index + 1], '(%S+) (%S+)')
  if process ~= excluded_process and math.abs(now - updated_at) < {COMMITMENT_TTL_SECONDS} then
    reserved_usd = reserved_usd + math.max(0, usd - (spend_today[process] or 0))
  end
end
return table.concat(totals, ' ') .. string.format(' %.17g', reserved_usd)
"""

# ARGV: a day, and caller keys separated by spaces. Returns the dollars of each key, separated by spaces.
SUM_BY_KEY = f"""{_PRELUDE}{_LOAD_SPEND}
local totals = {{}}
for key in string.gmatch(ARGV[2] .. ' ', '(%S*) ') do
  local total = 0
  for _, usd in pairs(load_spend(key, ARGV[1])) do total = total + usd end
  totals[#totals + 1] = string.format('%.17g', total)
end
return table.concat(totals, ' ')
"""

# ARGV: key, day, process, revision, dollars, lines, TTL, and 1 if the day's month has a backup.
# A stored account begins with its revision, so that one restored from a file cannot replace a later one.
STORE_ACCOUNT = f"""{_PRELUDE}{_LOAD_SPEND}
local key, day, process, usd, ttl = ARGV[1], ARGV[2], ARGV[3], ARGV[5], ARGV[7]
local spend_name, ledger_name = prefix .. 'spend:' .. key .. ':' .. day, prefix .. 'ledger:' .. day
local field = process .. ' ' .. key
if tonumber(usd) > tonumber(redis.call('HGET', spend_name, process) or -1) then
  redis.call('HSET', spend_name, process, usd)
end
if ARGV[8] == '1' then
  load_spend(key, day)
  redis.call('ZADD', prefix .. 'spend-changes', clock[1], key)
end
local account_count = redis.call('HLEN', ledger_name)
if account_count < tonumber(redis.call('HGET', prefix .. 'account-counts', day) or 0) then
  redis.call('HSET', prefix .. 'losses', 'is_pending', 1)
end
if tonumber(string.match(redis.call('HGET', ledger_name, field) or '0', '%d+')) <= tonumber(ARGV[4]) then
  account_count = account_count + redis.call('HSET', ledger_name, field, ARGV[4] .. ' ' .. ARGV[6])
end
redis.call('HSET', prefix .. 'account-counts', day, account_count)
redis.call('EXPIRE', spend_name, ttl)
redis.call('EXPIRE', ledger_name, ttl)
"""

# ARGV: a new epoch, this process's id if it serves requests, and the oldest day that has not expired.
# Returns the epoch, the number of detected losses, and the number of serving processes.
# It always writes, so that a full or read-only Redis counts as down.
CHECK = f"""{_PRELUDE}
redis.call('SET', prefix .. 'epoch', ARGV[1], 'NX')
local processes, counts, losses = prefix .. 'processes', prefix .. 'account-counts', prefix .. 'losses'
if ARGV[2] ~= '' then redis.call('ZADD', processes, now, ARGV[2]) end
redis.call('ZREMRANGEBYSCORE', processes, '-inf', now - {_HEARTBEAT_TTL_SECONDS})
redis.call('ZREMRANGEBYSCORE', processes, now + {_HEARTBEAT_TTL_SECONDS}, 'inf')
local expected_counts = redis.call('HGETALL', counts)
for index = 1, #expected_counts, 2 do
  local day = expected_counts[index]
  if day < ARGV[3] then
    redis.call('HDEL', counts, day)
  elseif redis.call('HLEN', prefix .. 'ledger:' .. day) < tonumber(expected_counts[index + 1]) then
    redis.call('HDEL', counts, day)
    redis.call('HSET', losses, 'is_pending', 1)
  end
end
local is_pending, reported_at, loss_count = unpack(redis.call('HMGET', losses, 'is_pending', 'reported_at', 'count'))
if is_pending == '1' and math.abs(now - (reported_at or 0)) >= {_MIN_SECONDS_BETWEEN_RESTORES} then
  redis.call('HSET', losses, 'is_pending', 0, 'reported_at', clock[1])
  loss_count = redis.call('HINCRBY', losses, 'count', 1)
end
return {{redis.call('GET', prefix .. 'epoch'), tonumber(loss_count or 0), redis.call('ZCARD', processes)}}
"""

# KEYS: a day's ledger hash. ARGV: a cursor.
# Returns the next cursor, and the page's caller keys as one string, which the client parses fastest.
SCAN_KEYS = """
local cursor, fields = unpack(redis.call('HSCAN', KEYS[1], ARGV[1], 'COUNT', 2000))
local keys = {}
for index = 1, #fields, 2 do keys[#keys + 1] = string.match(fields[index], ' (.*)') end
return {cursor, #keys == 0 and '[]' or cjson.encode(keys)}
"""

# KEYS: for each provider key, a list of "start_time paced_until" entries, newest first.
# ARGV: limit, backfill limit, maximum wait, window, backfill burst (the last three in seconds), and 1 for a backfill.
# Returns the 1-based index of the reserved key, or 0 for none, and the seconds to wait.
# `slot-clock` holds the last time seen and the sum of backward clock steps, which makes `now` monotonic.
TAKE_SLOT = f"""{_PRELUDE}
local previous_time, offset = string.match(redis.call('GET', prefix .. 'slot-clock') or '0 0', '(%S+) (%S+)')
offset = offset + math.max(0, previous_time - now)
redis.call('SET', prefix .. 'slot-clock', string.format('%.6f %.6f', now, offset))
now = now + offset
local limit, backfill_limit, max_wait = ARGV[1] + 0, ARGV[2] + 0, ARGV[3] + 0
local window_seconds, burst_seconds, is_backfill = ARGV[4] + 0, ARGV[5] + 0, ARGV[6] == '1'
local oldest_index = (is_backfill and backfill_limit or limit) - 1
local selected_index, free_at, paced_until
for index, key in ipairs(KEYS) do
  local key_paced_until = math.max(now, tonumber(string.match(redis.call('LINDEX', key, 0) or '0 0', ' (.*)')))
  local oldest_time = string.match(redis.call('LINDEX', key, oldest_index) or '0 0', '%S+')
  local key_free_at = math.max(now, oldest_time + window_seconds, is_backfill and key_paced_until - burst_seconds or 0)
  if not selected_index or key_free_at < free_at or (key_free_at == free_at and key_paced_until < paced_until) then
    selected_index, free_at, paced_until = index, key_free_at, key_paced_until
  end
end
if free_at - now > (is_backfill and 0 or max_wait) then return {{0, tostring(free_at - now)}} end
paced_until = math.min(paced_until + window_seconds / backfill_limit, now + window_seconds)
redis.call('LPUSH', KEYS[selected_index], string.format('%.6f %.6f', free_at, paced_until))
redis.call('LTRIM', KEYS[selected_index], 0, limit - 1)
redis.call('EXPIRE', KEYS[selected_index], math.ceil(free_at - now + window_seconds))
return {{selected_index, tostring(free_at - now)}}
"""

# KEYS: the bucket, stored as the time at which it will be full. ARGV: the seconds to take, and the debt in seconds.
# Returns the refill time, including the requested seconds even if they were not taken.
TAKE_FROM_BUCKET = f"""{_PRELUDE}
local requested_seconds, debt_seconds = ARGV[1], ARGV[2]
local refill_seconds = math.min(math.max(0, (redis.call('GET', KEYS[1]) or 0) - now) + debt_seconds, 60)
local taken_seconds = refill_seconds + requested_seconds <= {BUCKET_SECONDS} and requested_seconds or 0
redis.call('SET', KEYS[1], string.format('%.6f', now + refill_seconds + taken_seconds), 'EX', 61)
return tostring(refill_seconds + requested_seconds)
"""

# KEYS: the entry, the index by expiry time, and the byte counter.
# ARGV: the value, its TTL in milliseconds, the cache's maximum bytes, and the overhead bytes of an entry.
# Evicts in order of expiry to stay within the maximum, so that the cache cannot make Redis evict spend.
PUT_REPLY = """
local entry_name, index_name, counter_name = KEYS[1], KEYS[2], KEYS[3]
local value, ttl_ms, max_bytes = ARGV[1], ARGV[2], tonumber(ARGV[3])
local entry_bytes, now = #value + ARGV[4], redis.call('TIME')[1]
if not redis.call('SET', entry_name, value, 'PX', ttl_ms, 'NX') then return end
local added_count = redis.call('ZADD', index_name, now + ttl_ms / 1000 + 1, entry_bytes .. ' ' .. entry_name)
local total_bytes = redis.call('INCRBY', counter_name, entry_bytes * added_count)
for _ = 1, 1000 do
  local member, expires_at = unpack(redis.call('ZRANGE', index_name, 0, 0, 'WITHSCORES'))
  if not member then redis.call('DEL', counter_name) break end
  if total_bytes <= max_bytes and tonumber(expires_at) > tonumber(now) then break end
  local evicted_bytes, evicted_name = string.match(member, '(%d+) (.*)')
  redis.call('ZREM', index_name, member)
  redis.call('DEL', evicted_name)
  total_bytes = redis.call('DECRBY', counter_name, evicted_bytes)
end
"""

# KEYS: the hash of one alias's counters for one day. ARGV: a JSON array of calls, each an object of limits by counter.
# Counts each call whose counters are all under their limits. Returns 1 or 0 for each call.
COUNT_SAMPLE_CALLS = """
local results = {}
for index, limits in ipairs(cjson.decode(ARGV[1])) do
  results[index] = 1
  for name, limit in pairs(limits) do
    if tonumber(redis.call('HGET', KEYS[1], name) or 0) >= limit then results[index] = 0 end
  end
  for name in pairs(limits) do redis.call('HINCRBY', KEYS[1], name, results[index]) end
end
redis.call('EXPIRE', KEYS[1], 2 * 86400)
return results
"""
