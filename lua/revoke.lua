-- Refuses a hold any further renewal and tells its process. The key stays taken until that
-- process releases it or the lease ends, so two bodies never overlap.
--
-- KEYS   lock
-- ARGV   token, prefix of the wake-up channels
-- Reply  1 if a holder has that token, else 0

local key, token, channels = KEYS[1], ARGV[1], ARGV[2]

local lock = load(key)
local owner = lock and string.match(lock.holders, '\nH ([^ ]+) %d+ %a ' .. token .. ' ')
if not owner then return 0 end

allow_writes(lock)
-- Its `min_hold` goes, so a holder whose lease is over goes altogether.
edit_holders(lock, { [owner] = true }, function(_, expires) return expires, 'v', token, 0 end)
wake(channels, owner, '', '0 0 0 ' .. key)
admit_waiters(lock, nil, channels)
save(lock)
return 1
