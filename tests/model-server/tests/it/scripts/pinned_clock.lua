-- Goes ahead of a script on the real server, and has it run at the time in its last argument.
--
-- That time is far in the future, so the server itself expires nothing. The few rules of expiry
-- that this has to restate are checked on the real clock in expiry.rs.

local server = redis
local now_us = tonumber(table.remove(ARGV))
local now = math.floor(now_us / 1000)

local function digits(number) return string.format('%.0f', number) end

local function real_millis()
  local time = server.call('TIME')
  return time[1] * 1000 + math.floor(time[2] / 1000)
end

-- In Unix ms; -1 for none, and -2 for no key.
local function expiry(key)
  local expires = server.pcall('PEXPIRETIME', key)
  -- Redis 6.2 lacks that command.
  while type(expires) == 'table' do
    local before, left = real_millis(), server.call('PTTL', key)
    if left < 0 then return left end
    if real_millis() == before then return before + left end
  end
  return expires
end

local function delete_expired()
  for _, key in ipairs(server.call('KEYS', '*')) do
    local expires = expiry(key)
    if expires >= 0 and expires < now then server.call('DEL', key) end
  end
end

local function pinned(call)
  return function(name, ...)
    delete_expired()
    local key, amount = ...
    if name == 'TIME' then
      return { digits(math.floor(now_us / 1000000)), digits(now_us % 1000000) }
    elseif name == 'PTTL' then
      local expires = expiry(key)
      return expires < 0 and expires or expires - now
    elseif name == 'PEXPIRE' or name == 'PEXPIREAT' then
      local expires = name == 'PEXPIRE' and now + amount or tonumber(amount)
      return expires <= now and call('DEL', key) or call('PEXPIREAT', key, digits(expires))
    end
    local arguments = { ... }
    for index = 3, name == 'SET' and #arguments or 0 do
      if arguments[index] == 'PX' then
        arguments[index] = 'PXAT'
        arguments[index + 1] = digits(now + arguments[index + 1])
      end
    end
    return call(name, unpack(arguments))
  end
end

local redis = { call = pinned(server.call), pcall = pinned(server.pcall) }

