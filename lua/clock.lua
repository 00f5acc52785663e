-- Shared: the server's clock, in microseconds. Read it once in a script, since it may move.

local function clock_us()
  local time = redis.call('TIME')
  return time[1] * 1000000 + time[2]
end
