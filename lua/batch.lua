-- Shared: reading many locks at once.

-- Reads a batch of keys in which those that are equal are adjacent. Calls `visit(key, value,
-- first, last)` once for each run of them.
local function for_each_key(count, visit)
  local keys, first = KEYS, 1
  while first <= count do
    -- One MGET for each stretch in which no key repeats, since a record can be large.
    local last = first
    while last < count and keys[last + 1] ~= keys[last] do last = last + 1 end
    local stop = last
    while stop < count and keys[stop + 1] == keys[last] do stop = stop + 1 end
    local values = redis.call('MGET', unpack(keys, first, last))
    for index = first, last do
      visit(keys[index], values[index - first + 1], index, index == last and stop or index)
    end
    first = stop + 1
  end
end
