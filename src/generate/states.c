/* The cache. Each state has a row for each sequence, and the rows of keys and values double when they are full.
 *
 * What is in place goes back by forgetting its last places. The rest cannot: it returns to a snapshot from the end of
 * the latest prompt, or to nothing, and the tokens since then are run again. */
#include "generate/internal.h"

enum { LEAST_PLACES = 512 };

static bool is_in_place(const Decoder *decoder, const State *state) { return state->has_places && decoder->in_place; }

/* Keys and values that are given anew have no snapshot. */
static int side_count(const Decoder *decoder, const State *state) {
  return !state->has_places ? SIDES + 1 : decoder->in_place ? 1 : SIDES;
}

static size_t row_bytes(const State *state, int64_t places) {
  return ingot_tensor_bytes(&state->past) * (size_t)(state->has_places ? places : 1);
}

uint64_t states_bytes(const ingot_generator *g, int64_t places) {
  const Decoder *decoder = &g->decoder;
  uint64_t bytes = 0;
  for (const State *state = decoder->states.at; state < decoder->states.at + decoder->states.count; state++)
    bytes += (uint64_t)side_count(decoder, state) * g->info.sequences * row_bytes(state, places);
  return bytes;
}

static ingot_status clear(ingot_generator *g, ingot_buffer *buffer, size_t offset, size_t size) {
  char *zeros;
  TRY(ALLOCATE(zeros, size));
  ingot_status status = ingot_upload(g->stream, buffer, offset, zeros, size);
  free(zeros);
  return status;
}

static ingot_status enlarge(ingot_generator *g, State *state, int side, int64_t places) {
  size_t size = g->info.sequences * row_bytes(state, places);
  ingot_buffer *old = state->sides[side], *made;
  TRY(ingot_buffer_create(g->device, &(ingot_buffer_desc){size}, &made));
  state->sides[side] = made;
  /* A sequence that has had no prompt may be run with others, and must not give them a NaN to report. */
  if (!old) return state->has_places ? INGOT_OK : clear(g, made, 0, size);
  size_t pieces = g->info.sequences * (size_t)(is_in_place(&g->decoder, state) ? state->past.shape[1] : 1);
  size_t kept = ingot_buffer_size(old) / pieces;
  ingot_status status = INGOT_OK;
  for (size_t i = 0; !status && i < pieces; i++)
    status = ingot_copy(g->stream, made, i * (size / pieces), old, i * kept, kept);
  /* The next state can then have the old memory, so the cache is never held twice. */
  if (!status) status = ingot_stream_synchronize(g->stream);
  ingot_buffer_release(old);
  return status;
}

/* A sliding cache gets a place for every token too, so that it drops none and can go back. */
int64_t states_places(const ingot_generator *g, int64_t tokens) {
  int64_t places = MAX(g->decoder.places, LEAST_PLACES);
  while (places < tokens) places *= 2;
  return MAX(MIN(places, (int64_t)g->info.context), g->decoder.window);
}

ingot_status states_reserve(ingot_generator *g, int64_t tokens) {
  Decoder *decoder = &g->decoder;
  if (tokens <= decoder->places) return INGOT_OK;
  int64_t places = states_places(g, tokens);
  ingot_status status = INGOT_OK;
  for (State *state = decoder->states.at; state < decoder->states.at + decoder->states.count; state++)
    for (int side = 0; !status && side < side_count(decoder, state); side++)
      if (state->has_places || !decoder->places) status = enlarge(g, state, side, places);
  decoder->places = places;
  if (!status) return INGOT_OK;
  /* The host has the tokens, from which the states can be made again. */
  states_release(decoder);
  for (Sequence *sequence = g->sequences; sequence < g->sequences + g->info.sequences; sequence++)
    states_rewind(g, sequence, 0);
  return status;
}

void states_release(Decoder *decoder) {
  for (State *state = decoder->states.at; state < decoder->states.at + decoder->states.count; state++)
    for (int side = 0; side <= SNAPSHOT; side++) ingot_buffer_release(state->sides[side]), state->sides[side] = NULL;
  decoder->places = 0;
}

/* A run that is not the sequence's own writes after its last place, and over its other states. */
void states_spoil(const ingot_generator *g, Sequence *sequence) {
  if (!g->decoder.rewinds) sequence->cached = sequence->saved;
  sequence->side = SNAPSHOT;
}

void states_rewind(const ingot_generator *g, Sequence *sequence, size_t count) {
  if (sequence->cached <= count) return;
  if (sequence->saved > count) sequence->saved = 0;
  sequence->cached = count;
  states_spoil(g, sequence);
}

static ingot_status copy_states(ingot_generator *g, const Sequence *sequence, int side) {
  const Decoder *decoder = &g->decoder;
  for (const State *state = decoder->states.at; state < decoder->states.at + decoder->states.count; state++) {
    if (state->has_places) continue;
    size_t size = row_bytes(state, 0), offset = (size_t)(sequence - g->sequences) * size;
    TRY(sequence->cached ? ingot_copy(g->stream, state->sides[side], offset, state->sides[sequence->side], offset, size)
                         : clear(g, state->sides[side], offset, size));
  }
  return INGOT_OK;
}

ingot_status states_move(ingot_generator *g, Sequence *sequence, int side) {
  if (sequence->side != side) TRY(copy_states(g, sequence, side));
  sequence->side = side;
  return INGOT_OK;
}

ingot_status states_save(ingot_generator *g, Sequence *sequence) {
  if (!g->decoder.in_place) return INGOT_OK;
  sequence->saved = 0;
  TRY(copy_states(g, sequence, SNAPSHOT));
  sequence->saved = sequence->cached;
  return INGOT_OK;
}

void states_bind(const ingot_generator *g, Batch batch, int side, ingot_tensor *pasts, ingot_tensor *presents) {
  const Decoder *decoder = &g->decoder;
  for (size_t i = 0; i < decoder->states.count; i++) {
    const State *state = &decoder->states.at[i];
    bool in_place = is_in_place(decoder, state);
    pasts[i] = state->past;
    pasts[i].shape[0] = (int64_t)batch.count;
    if (state->has_places) pasts[i].shape[2] = in_place ? decoder->places : (int64_t)g->sequences[batch.first].cached;
    pasts[i].buffer = state->sides[in_place ? 0 : side];
    pasts[i].offset = batch.first * row_bytes(state, decoder->places);
    presents[i] =
        (ingot_tensor){state->present, .buffer = state->sides[in_place ? 0 : !side], .offset = pasts[i].offset};
  }
}
