#version 460
// Compiled ahead of time, with OFFSET defined by the build. Writes its constants.
layout(local_size_x_id = 9) in;
layout(constant_id = 0) const int count = 2;
layout(constant_id = 1) const float scale = 1;
layout(constant_id = 2) const bool negate = false;
layout(binding = 0) writeonly buffer Results { float results[]; };

shared float table[count * 2];

void main() {
  if (gl_LocalInvocationIndex == 0) table[count] = (negate ? -scale : scale) * count + OFFSET;
  barrier();
  if (gl_GlobalInvocationID.x == 0) results[0] = table[count], results[1] = gl_WorkGroupSize.x;
}
