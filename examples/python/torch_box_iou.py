"""Adds an operator to PyTorch, for any GPU: the overlap (intersection over union) of every pair of boxes."""

import torch

import ingot

kernel = ingot.Kernel("""
#version 450
layout(local_size_x = 8, local_size_y = 8) in;
layout(binding = 0) readonly buffer A { vec4 a[]; };
layout(binding = 1) readonly buffer B { vec4 b[]; };
layout(binding = 2) writeonly buffer Overlap { float overlap[]; };
layout(push_constant) uniform Sizes { uint rows, columns; };

float area(vec2 low, vec2 high) { return max(high.x - low.x, 0) * max(high.y - low.y, 0); }

void main() {
  uint i = gl_GlobalInvocationID.y, j = gl_GlobalInvocationID.x;
  if (i >= rows || j >= columns) return;
  float both = area(max(a[i].xy, b[j].xy), min(a[i].zw, b[j].zw));
  overlap[i * columns + j] = both > 0 ? both / (area(a[i].xy, a[i].zw) + area(b[j].xy, b[j].zw) - both) : 0;
}
""")


def overlap(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    result = torch.empty(len(a), len(b), device=a.device)
    kernel(a.float(), b.float(), result, len(a), len(b), threads=(len(b), len(a)))
    return result


box_iou = torch.library.custom_op("example::box_iou", overlap, mutates_args=())
box_iou.register_fake(lambda a, b: a.new_empty(len(a), len(b), dtype=torch.float32))

if __name__ == "__main__":
    boxes = torch.tensor([[0, 0, 2, 2], [1, 1, 3, 3], [5, 5, 6, 6]])
    print(torch.ops.example.box_iou(boxes, boxes[:2]))
