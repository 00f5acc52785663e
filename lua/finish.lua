-- Ends a hold that leaves something behind: the rest of its `min_hold`, a `once` marker, or
-- both. The marker is written even if the lock has gone, since the work was done.
--
-- KEYS   lock, `once` marker (only if one is to be written)
-- ARGV   owner, prefix of the wake-up channels; with a marker, its value and its life in ms
-- Reply  1 if the owner still held the lock, else 0

local key, marker = KEYS[1], KEYS[2]
local owner, channels, value, life = unpack(ARGV)

local lock, leaving = load_to_leave(key), { [owner] = { owner = owner } }
-- A marker that is there already may be another run's, whose value has been replayed and whose
-- time is not up. This one may come very late, with little of its own life left.
if marker and not redis.call('SET', marker, value, 'NX', 'PX', life) then
  -- Always a write, for the WAIT that follows.
  redis.call('PEXPIRE', marker, string.format('%.0f', math.max(redis.call('PTTL', marker), tonumber(life))))
end
if lock then leave(lock, leaving, channels, true) end
return leaving[owner] and 0 or 1
