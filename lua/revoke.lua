-- Refuses a hold any further renewal and tells its process. The key stays taken until that
-- process releases it or the lease ends, so two bodies never overlap.
--
-- KEYS   lock
-- ARGV   token, prefix of the wake-up channels
-- Reply  1 if it was revoked. Otherwise {owner, its recorded token, its lease end} for each
--        holder that may have the token without having recorded it. Those are asked to renew.

-- A grant has at most this many tokens.
local TURN_CALLS = 64

local key, token, channels = KEYS[1], ARGV[1], ARGV[2]

local lock = load(key)
if not lock then return {} end

local owner = string.match(lock.holders, '\nH ([^ ]+) %d+ %a ' .. token .. ' ')
if not owner then
  local asked = {}
  for holder, expires, recorded in string.gmatch(lock.holders, '\nH ([^ ]+) (%d+) h (%d+)') do
    -- Shared calls that went in together have neighbouring tokens, and the last is recorded.
    local lead = recorded - token
    if recorded == '0' or lock.mode == 's' and 0 < lead and lead < TURN_CALLS then
      wake(lock, channels, holder, '', token)
      asked[#asked + 1] = { holder, recorded, expires }
    end
  end
  return asked
end

allow_writes(lock)
-- Its `min_hold` goes, so a holder whose lease is over goes altogether.
edit_holders(lock, { [owner] = true }, function(_, expires) return expires, 'v', token, 0 end)
wake(lock, channels, owner, '', token)
admit_waiters(lock, channels)
save(lock)
return 1
