// What the templates for few rows of activations times SUMS matrices of quantised weights share. A workgroup takes
// TOKENS rows of activations, and GROUP_ROWS rows of each matrix.
void store_outputs();

#if SUBGROUP > 1
int own_index() { return int(gl_SubgroupID * SUBGROUP + gl_SubgroupInvocationID); }
#else
int own_index() { return thread_index(); }
#endif

// Workgroups with the same weights are neighbours, so that the cache has them for all but one.
int first_token() { return remainder(group_index(), TOKEN_TILES) * TOKENS; }
int group_start() { return quotient(group_index(), TOKEN_TILES) * GROUP_ROWS; }
