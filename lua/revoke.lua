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

allow_writes(key, lock)
local expires, state = take_holder(lock, owner)
if state == 'm' then
  -- Only a `min_hold` is left: no body is running.
  admit_waiters(lock, nil, channels)
else
  add_holder(lock, owner, expires, 'v', token, 0)
  wake(channels, owner, '', '0 0 0 ' .. key)
end
save(lock)
return 1
