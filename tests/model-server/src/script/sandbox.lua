-- What scripts see. They can change none of it, so one server's scripts leave nothing to the next
-- server's, and nothing in it is random.
--
-- Takes `redis.pcall`. Returns the scripts' environment, and the function that runs one of them.

local protected_call = ...

local function call(...)
  local reply = protected_call(...)
  if type(reply) == 'table' and reply.err then error(reply) end
  return reply
end

local function read_only(fields)
  local function refuse() error('Attempt to modify a readonly table', 2) end
  return setmetatable({}, { __index = fields, __newindex = refuse, __metatable = false })
end

math.random = nil
math.randomseed = nil

local globals = {
  redis = read_only({ call = call, pcall = protected_call }),
  math = read_only(math), string = read_only(string), table = read_only(table),
  assert = assert, error = error, ipairs = ipairs, next = next, pairs = pairs, select = select,
  setmetatable = setmetatable, tonumber = tonumber, tostring = tostring, type = type,
  unpack = unpack or table.unpack,
}
setmetatable(globals, {
  __index = function(_, name) error("Script attempted to access nonexistent global variable '" .. name .. "'", 2) end,
})

local function run(script, keys, arguments)
  globals.KEYS = keys
  globals.ARGV = arguments
  local succeeded, result = pcall(script)
  if succeeded or type(result) == 'table' and result.err then return result end
  return { err = 'ERR ' .. tostring(result) }
end

return read_only(globals), run
