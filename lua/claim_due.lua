-- Takes a range of a sorted set by score: reads and removes it in one step, so that no
-- member goes to two callers. Sent twice, it takes two ranges.
--
-- KEYS   the sorted set
-- ARGV   least score, greatest score, offset, limit; as for ZRANGEBYSCORE ... LIMIT
-- Reply  each member taken and its score, lowest score first

local set = KEYS[1]
local least, greatest, offset, limit = unpack(ARGV)

local taken = redis.call('ZRANGEBYSCORE', set, least, greatest, 'WITHSCORES', 'LIMIT', offset, limit)
if #taken > 0 then
  -- By rank, since `unpack` cannot spread thousands of members over a ZREM.
  local first = redis.call('ZRANK', set, taken[1])
  redis.call('ZREMRANGEBYRANK', set, first, first + math.floor(#taken / 2) - 1)
end
return taken
