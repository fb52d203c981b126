#version 460
// A start for the fuzzer, with a parameter of every kind.
#extension GL_EXT_buffer_reference : require
#extension GL_EXT_samplerless_texture_functions : require

layout(local_size_x_id = 3, local_size_y_id = 4) in;
layout(constant_id = 0) const uint count = 1;
layout(constant_id = 1) const double scale = 1;
layout(constant_id = 2) const bool flag = false;

struct Pair { mat3 first; vec2 second[2]; };
layout(buffer_reference) buffer Floats { float at[]; };
layout(binding = 4) readonly buffer A { vec4 a[]; };
layout(binding = 4) buffer B { uint size; Pair b[]; };
layout(binding = 0) uniform C { Pair c; };
layout(binding = 1, rgba16f) uniform image2D d;
layout(binding = 2) uniform sampler2DArray e;
layout(binding = 3) uniform texture2D f;
layout(push_constant) uniform G { Floats g; mat2 h; int i; };

shared Pair pairs[gl_WorkGroupSize.x / 2 + count];

void main() {}
