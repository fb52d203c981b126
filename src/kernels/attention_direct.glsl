// Attention for the devices of matmul_direct.glsl. A thread takes one query, so a workgroup's threads load the same keys
// and values.

void work() {
  if (spare_group()) return;
  int batch = batch_index(), m = tile_index() * THREADS + thread_index();
  vec4 query[K_WIDTH / 4], sums[V_WIDTH / 4];
  UNROLL for (int i = 0; i < K_WIDTH / 4; i++) query[i] = load_q(batch, min(m, M - 1), 4 * i);
  UNROLL for (int i = 0; i < V_WIDTH / 4; i++) sums[i] = vec4(0.0);
  float reference = -3.4028234e38, total = 0.0;
  // Keys are summed in blocks, since one long sum loses the last bits of its terms.
  LOOP for (int first = 0; first < N; first += 32) {
    vec4 parts[V_WIDTH / 4];
    UNROLL for (int i = 0; i < V_WIDTH / 4; i++) parts[i] = vec4(0.0);
    float before = reference, part = 0.0;
    LOOP for (int n = first; n < min(first + 32, N); n++) {
      vec4 products = vec4(0.0);
      UNROLL for (int i = 0; i < K_WIDTH / 4; i++) products += query[i] * load_k(batch, n, 4 * i);
      float x = score(batch, min(m, M - 1), n, products.x + products.y + (products.z + products.w));
      float top = max(reference, x), scale = exp(reference - top), weight = exp(x - top);
      reference = top;
      part = part * scale + weight;
      UNROLL for (int i = 0; i < V_WIDTH / 4; i++) parts[i] = parts[i] * scale + weight * load_v(batch, n, 4 * i);
    }
    float scale = exp(before - reference);
    total = total * scale + part;
    UNROLL for (int i = 0; i < V_WIDTH / 4; i++) sums[i] = sums[i] * scale + parts[i];
  }
  LOOP for (int i = 0; i < V_WIDTH / 4; i++) {
    vec4 sum = sums[0];
    UNROLL for (int j = 1; j < V_WIDTH / 4; j++) sum = j == i ? sums[j] : sum;
    if (m < M) store(0, batch, m, 4 * i, vec4[](sum), reference, total);
  }
}
