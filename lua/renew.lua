-- Extends a batch of holds, and records the token that each is using.
--
-- KEYS   the locks
-- ARGV   for each lock, the short record that its owner expects, and the lease in ms
-- Reply  pairs of a position, from 1, and GONE or REVOKED, for those not renewed

local GONE, REVOKED = 0, 1
local stored = redis.call('MGET', unpack(KEYS))
local refused = {}

local function renew_in_record(key, expected, lease)
  local owner, token = string.match(expected, '=([^ ]+) (%d+)')
  local lock = load(key)
  if not lock then return GONE end
  local expires, state, _, floor = take_holder(lock, owner)
  if state == 'v' then return REVOKED end
  if state ~= 'h' then return GONE end
  allow_writes(key, lock)
  add_holder(lock, owner, math.max(expires, lock.now + lease), state, token, floor)
  save(lock)
end

for index, key in ipairs(KEYS) do
  local expected, lease = ARGV[2 * index - 1], ARGV[2 * index]
  if stored[index] == expected then
    redis.call('PEXPIRE', key, lease)
  else
    local refusal = renew_in_record(key, expected, lease)
    if refusal then
      refused[#refused + 1] = index
      refused[#refused + 1] = refusal
    end
  end
end
return refused
