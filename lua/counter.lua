-- Shared: fencing tokens. The counter holds the last token handed out.

-- Tokens may run this far ahead of the clock (in microseconds), so that a server which
-- restarts empty has always passed them. Beyond it a grant gets one token only.
local MAX_LEAD = 1000
-- The counter outlives the moment the clock passes it by a day, in case the clock is set back.
local COUNTER_LIFE = 86400000

-- Returns the first of up to `wanted` consecutive tokens, and how many there are.
local function reserve_tokens(counter, wanted, now_us)
  -- The clock is nearly always ahead, so write first and look at the old value afterwards.
  local last = redis.call('SET', counter, string.format('%.0f', now_us + wanted - 1), 'PX', '86400001', 'GET')
  last = tonumber(last)
  if not last or last < now_us then
    return now_us, wanted
  end
  local count = math.max(1, math.min(wanted, now_us + MAX_LEAD - last))
  local life = COUNTER_LIFE + math.ceil((last + count - now_us) / 1000)
  redis.call('SET', counter, string.format('%.0f', last + count), 'PX', string.format('%.0f', life))
  return last + 1, count
end
