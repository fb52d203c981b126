// The start of every generated kernel: extensions, arguments, and memory by address.
#extension GL_EXT_buffer_reference : require
#extension GL_EXT_control_flow_attributes : require
#if HAS_INT64
#extension GL_EXT_shader_explicit_arithmetic_types_int64 : require
#else
#extension GL_EXT_buffer_reference_uvec2 : require
#endif
#if HAS_FLOAT16
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#endif
#if HAS_NARROW_STORAGE
#extension GL_EXT_shader_8bit_storage : require
#extension GL_EXT_shader_16bit_storage : require
#endif
#if CHAINED
#pragma use_vulkan_memory_model
#define ORDERED nonprivate
#define READ_ONLY nonprivate
#define WRITE_ONLY nonprivate
#if STREAMS
#define SINCE_WAIT queuefamilycoherent
#else
#define SINCE_WAIT nonprivate
#endif
#else
#define ORDERED
#define READ_ONLY readonly
#define WRITE_ONLY writeonly
#define SINCE_WAIT readonly
#endif
#if SUBGROUP > 1 || CHAINED
#extension GL_KHR_shader_subgroup_basic : require
#extension GL_KHR_shader_subgroup_shuffle : require
#extension GL_KHR_shader_subgroup_vote : require
#endif
#if MATRIX || CHAINED
#extension GL_KHR_memory_scope_semantics : require
#endif
#if MATRIX
#extension GL_KHR_cooperative_matrix : require
#if HAS_MATRIX_CONVERSION
#extension GL_NV_cooperative_matrix2 : require
#endif
#endif
#if DOTS
#extension GL_EXT_spirv_intrinsics : require
#endif

#define UNROLL [[unroll]]
#define LOOP [[dont_unroll]]
// Calls f(0) to f(count - 1), for a count of up to 8. A driver may decline to unroll a large loop, and then keeps the
// arrays that it indexes in memory. Calls behind a false condition would be inlined too before they are dropped.
#define TIMES(count, f) EXPANDED_TIMES(count, f)
#define EXPANDED_TIMES(count, f) { CALLS_##count(f) }
#define CALLS_1(f) f(0);
#define CALLS_2(f) CALLS_1(f) f(1);
#define CALLS_3(f) CALLS_2(f) f(2);
#define CALLS_4(f) CALLS_3(f) f(3);
#define CALLS_5(f) CALLS_4(f) f(4);
#define CALLS_6(f) CALLS_5(f) f(5);
#define CALLS_7(f) CALLS_6(f) f(6);
#define CALLS_8(f) CALLS_7(f) f(7);

layout(local_size_x = THREADS) in;
layout(push_constant) uniform Push { uint word[PUSH_WORDS]; } push;

// A grid that is longer than one axis allows is folded, and may then have workgroups to spare.
#if FLAT_GRID
int group_index() { return int(gl_WorkGroupID.x); }
bool spare_group() { return false; }
#else
int group_index() { return int(gl_WorkGroupID.y * gl_NumWorkGroups.x + gl_WorkGroupID.x); }
#define spare_group() (group_index() >= GROUPS)
#endif

int thread_index() { return int(gl_LocalInvocationID.x); }

// Hides where the bits came from. Mesa takes a conversion to fp16 and back for no change at all, and any compiler may
// fuse a product into one reader's sum and round it for another.
#define opaque(bits) ((bits) ^ gl_WorkGroupID.z)

// Of numbers that are not negative; the signed forms cost more.
int quotient(int a, int b) { return int(uint(a) / uint(b)); }
// The same without a division, which no GPU has an instruction for. `multiplier` is 2^(31 + bits) / b + 1, where 2^bits
// is the least power of two that is no less than b.
int quotient(int a, int b, uint multiplier) {
  uint high, low;
  umulExtended(uint(a) << 1, multiplier, high, low);
  return int(high >> findMSB(uint(b - 1)) + 1);
}
int remainder(int a, int b) { return int(uint(a) % uint(b)); }

#if HAS_INT64
#define Address uint64_t
Address address(uint low, uint high) { return packUint2x32(uvec2(low, high)); }
Address at(Address base, int index, int size) { return base + uint64_t(int64_t(index) * size); }
int byte_in_word(Address a) { return int(a) & 3; }
#else
#define Address uvec2
Address address(uint low, uint high) { return uvec2(low, high); }
Address at(Address base, int index, int size) {
  int high, low;
  uint carry;
  imulExtended(index, size, high, low);
  base.x = uaddCarry(base.x, uint(low), carry);
  base.y += uint(high) + carry;
  return base;
}
int byte_in_word(Address a) { return int(a.x) & 3; }
#endif

Address either(bool first, Address a, Address b) { return first ? a : b; }

// `load` is for what may stay in a unit's own cache, and `fetch` for what other kernels have written. glslang ignores
// the qualifiers of the memory model on a block.
#define ACCESS(bits, Type, Stored)                                                                                     \
  layout(buffer_reference, buffer_reference_align = bits / 8) restrict buffer In##bits { READ_ONLY Stored v; };         \
  layout(buffer_reference, buffer_reference_align = bits / 8) restrict buffer New##bits { SINCE_WAIT Stored v; };       \
  layout(buffer_reference, buffer_reference_align = bits / 8) restrict buffer Out##bits { WRITE_ONLY Stored v; };       \
  Type load##bits(Address a) { return Type(In##bits(a).v); }                                                           \
  Type fetch##bits(Address a) { return Type(New##bits(a).v); }                                                         \
  void store##bits(Address a, Type value) { Out##bits(a).v = Stored(value); }

ACCESS(128, uvec4, uvec4)
ACCESS(64, uvec2, uvec2)
ACCESS(32, uint, uint)

// Less than a word: the bits come in the low end of a uint, with anything above them.
layout(buffer_reference, buffer_reference_align = 4) buffer SharedWord { ORDERED uint v; };

uint load_bits(Address a, int shift) { return load32(at(a, -byte_in_word(a), 1)) >> (8 * byte_in_word(a) + shift); }

// Other threads write the rest of the word at the same time.
void store_bits(Address a, int shift, int count, uint value) {
  SharedWord word = SharedWord(at(a, -byte_in_word(a), 1));
  shift += 8 * byte_in_word(a);
  uint mask = ((1u << count) - 1u) << shift;
  atomicAnd(word.v, ~mask);
  atomicOr(word.v, value << shift & mask);
}

#if HAS_NARROW_STORAGE
ACCESS(16, uint, uint16_t)
ACCESS(8, uint, uint8_t)
#else
uint load16(Address a) { return load_bits(a, 0); }
uint load8(Address a) { return load_bits(a, 0); }
void store16(Address a, uint value) { store_bits(a, 0, 16, value); }
void store8(Address a, uint value) { store_bits(a, 0, 8, value); }
#endif
uint load4(Address a, int shift) { return load_bits(a, shift); }
uint load2(Address a, int shift) { return load_bits(a, shift); }
void store4(Address a, int shift, uint value) { store_bits(a, shift, 4, value); }
void store2(Address a, int shift, uint value) { store_bits(a, shift, 2, value); }

// An argument beyond those that push constants hold.
uint spilled(int word) { return load32(at(address(push.word[PUSH_WORDS - 2], push.word[PUSH_WORDS - 1]), word, 4)); }
