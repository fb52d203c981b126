#version 460
// Converts between an image's RGBA texels and a dense N, C, H, W array. A thread writes one word of the destination.
#extension GL_EXT_buffer_reference : require

layout(local_size_x = 128) in;
layout(buffer_reference, buffer_reference_align = 4) buffer Words { uint at[]; };
layout(push_constant) uniform Arguments {
  Words texels, dense;
  uint words, batch, channels, area;
  bool half_texels, half_dense, to_texels;
};

// The 16 or 32 bits of an element. Elements of equal width are copied as they are, so NaNs and subnormals survive.
uint load(Words from, uint index, bool from_half, bool to_half) {
  uint bits = from_half ? from.at[index / 2] >> index % 2 * 16 & 0xffff : from.at[index];
  if (from_half == to_half) return bits;
  return to_half ? packHalf2x16(vec2(uintBitsToFloat(bits), 0)) : floatBitsToUint(unpackHalf2x16(bits).x);
}

uint element(uint index) {
  uint slices = (channels + 3) / 4;
  if (to_texels) {
    uint slice = index / 4 / area, channel = slice % slices * 4 + index % 4;
    if (channel >= channels) return 0;
    return load(dense, (slice / slices * channels + channel) * area + index / 4 % area, half_dense, half_texels);
  }
  uint plane = index / area, channel = plane % channels;
  // The spare half of the last word belongs to the caller.
  if (plane >= batch * channels) return load(dense, index, true, true);
  uint slice = plane / channels * slices + channel / 4;
  return load(texels, (slice * area + index % area) * 4 + channel % 4, half_texels, half_dense);
}

void main() {
  uint word = gl_GlobalInvocationID.y * gl_NumWorkGroups.x * gl_WorkGroupSize.x + gl_GlobalInvocationID.x;
  if (word >= words) return;
  uint bits = (to_texels ? half_texels : half_dense) ? element(2 * word) | element(2 * word + 1) << 16 : element(word);
  if (to_texels)
    texels.at[word] = bits;
  else
    dense.at[word] = bits;
}
