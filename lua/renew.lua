-- Extends a batch of holds, and records the token that each is using.
--
-- KEYS   the locks, equal ones adjacent
-- ARGV   for each lock, the short record that its owner expects, and the lease in ms
-- Reply  pairs of a position, from 1, and GONE or REVOKED, for those not renewed

local GONE, REVOKED = 0, 1
local refused = {}

for_each_key(#KEYS, function(key, value, first, last)
  if value == ARGV[2 * first - 1] and first == last then
    redis.call('PEXPIRE', key, ARGV[2 * first])
    return
  end
  local renewals = {}
  for index = first, last do
    local owner, token = string.match(ARGV[2 * index - 1], '=([^ ]+) (%d+)')
    renewals[owner] = { index = index, token = token, lease = ARGV[2 * index], refusal = GONE }
  end
  local lock = value and load(key, value)
  if lock and lock.count > 0 then
    allow_writes(lock)
    edit_holders(lock, renewals, function(renewal, expires, state, token, floor)
      if state == 'v' then
        renewal.refusal = REVOKED
      elseif expires >= lock.now then
        expires, token, renewal.refusal = math.max(expires, lock.now + renewal.lease), renewal.token, nil
      end
      return expires, state, token, floor
    end)
    save(lock)
  end
  for _, renewal in pairs(renewals) do
    if renewal.refusal then
      refused[#refused + 1] = renewal.index
      refused[#refused + 1] = renewal.refusal
    end
  end
end)
return refused
