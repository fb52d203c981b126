/* Runs the decoder. A prompt but for its last token goes in chunks, which ask for no logits and so compute none. From
 * there, all sequences take steps of one token together, and a step is queued before the one before it is read. */
#include "base/type.h"
#include "generate/internal.h"

#include <math.h>

enum { LEAST_BUCKET = 32, MOST_BUCKET = 256 };

/* Multimodal positions have an axis more: for text, the same three times. */
enum { POSITION_AXES = 3 };

ingot_status steps_open(ingot_generator *g) {
  size_t tokens = MAX(g->chunk, g->info.sequences);
  size_t counts[FEEDS] = {tokens, g->info.sequences * g->info.context, POSITION_AXES * tokens};
  for (QueuedStep *step = g->steps; step < g->steps + SIDES; step++) {
    TRY(ingot_event_create(g->device, &step->done));
    for (int feed = 0; feed < FEEDS; feed++) {
      ingot_buffer_desc desc = {counts[feed] * sizeof(int64_t), INGOT_MEMORY_HOST};
      if (g->decoder.feeds[feed]) TRY(ingot_buffer_create(g->device, &desc, &step->feeds[feed]));
    }
  }
  return INGOT_OK;
}

static QueuedStep *step_at(ingot_generator *g, uint64_t number) { return &g->steps[number % SIDES]; }

static ingot_status end_run(QueuedStep *step) {
  ingot_run *run = step->run;
  step->run = NULL;
  return run ? ingot_run_wait(run) : INGOT_OK;
}

static void drop_steps(ingot_generator *g) {
  if (!g->steps[0].run && !g->steps[1].run) return;
  char message[1024];
  snprintf(message, sizeof message, "%s", ingot_last_error());
  ingot_stream_synchronize(g->stream);
  for (int i = 0; i < SIDES; i++) end_run(step_at(g, g->finished + (uint64_t)i));
  error_set("%s", message);
}

void steps_close(ingot_generator *g) {
  drop_steps(g);
  for (QueuedStep *step = g->steps; step < g->steps + SIDES; step++) {
    ingot_event_release(step->done);
    for (int feed = 0; feed < FEEDS; feed++) ingot_buffer_release(step->feeds[feed]);
  }
}

static void put(ingot_generator *g, Feed feed, size_t index, int64_t value) {
  void *data = ingot_buffer_data(step_at(g, g->started)->feeds[feed]);
  if (g->decoder.feeds[feed]->type == INGOT_INT64)
    ((int64_t *)data)[index] = value;
  else
    ((int32_t *)data)[index] = (int32_t)value;
}

/* The mask's width. Zeros pad that of a step, whose shapes and recording then stay the same for many tokens, and that
 * of a long sequence's first chunks, which then get its rotary tables. */
static size_t mask_width(const ingot_generator *g, Batch batch) {
  size_t longest = 0, bucket = LEAST_BUCKET;
  for (size_t i = 0; i < batch.count; i++) longest = MAX(longest, g->sequences[batch.first + i].cached + batch.time);
  bool is_long = g->sequences[batch.first].long_keys;
  if (is_long) longest = MAX(longest, g->decoder.short_length + 1);
  if (batch.time > 1 || !g->decoder.in_place) return longest;
  while (bucket < MOST_BUCKET && 2 * bucket < longest) bucket *= 2;
  size_t widest = is_long ? g->info.context : MIN(g->decoder.short_length, g->info.context);
  return MIN((longest + bucket - 1) / bucket * bucket, widest);
}

/* Fills and lists the inputs other than states, and gives their number. The tokens are in place already. */
static size_t bind_feeds(ingot_generator *g, Batch batch, size_t width) {
  const Decoder *decoder = &g->decoder;
  size_t count = 0,
         axes = decoder->feeds[FEED_POSITIONS] && decoder->feeds[FEED_POSITIONS]->rank == 3 ? POSITION_AXES : 1;
  for (size_t row = 0; row < batch.count; row++) {
    size_t cached = g->sequences[batch.first + row].cached;
    for (size_t i = 0; decoder->feeds[FEED_MASK] && i < width; i++)
      put(g, FEED_MASK, row * width + i, i < cached + batch.time);
    for (size_t i = 0; decoder->feeds[FEED_POSITIONS] && i < axes * batch.time; i++)
      put(g, FEED_POSITIONS, (i / batch.time * batch.count + row) * batch.time + i % batch.time,
          (int64_t)(cached + i % batch.time));
  }
  for (int feed = 0; feed < FEEDS; feed++) {
    const ingot_port *port = decoder->feeds[feed];
    if (!port) continue;
    ingot_tensor *input = &g->inputs[count++];
    *input = (ingot_tensor){port->name, port->type, .buffer = step_at(g, g->started)->feeds[feed]};
    if (feed == FEED_POSITIONS && axes > 1) input->shape[input->rank++] = POSITION_AXES;
    input->shape[input->rank++] = (int64_t)batch.count;
    input->shape[input->rank++] = (int64_t)(feed == FEED_MASK ? width : batch.time);
  }
  return count;
}

static ingot_status run(ingot_generator *g, Batch batch, bool is_step) {
  if (g->cancel) return fail(INGOT_ERROR_CANCELLED, "the generation was cancelled");
  Sequence *first = &g->sequences[batch.first], *end = first + batch.count;
  for (Sequence *sequence = first; sequence < end; sequence++)
    if (!sequence->running) states_spoil(g, sequence);
  size_t width = mask_width(g, batch), states = g->decoder.states.count;
  int side = first->side % SIDES;
  TRY(states_reserve(g, (int64_t)width));
  for (Sequence *sequence = first; sequence < end; sequence++)
    if (sequence->running) TRY(states_move(g, sequence, side));
  size_t feeds = bind_feeds(g, batch, width);
  states_bind(g, batch, side, g->inputs + feeds, g->outputs);
  ingot_tensor *logits = &g->outputs[states];
  *logits = (ingot_tensor){g->decoder.logits->name, .buffer = g->sampler.logits};
  if (is_step) {
    ingot_run **queued = &step_at(g, g->started)->run;
    TRY(ingot_model_enqueue(g->decoder.model, g->stream, g->inputs, feeds + states, g->outputs, states + 1, queued));
  } else {
    /* A chunk is long, and only a run that is waited for can be cancelled. */
    TRY(ingot_stream_synchronize(g->stream));
    TRY(ingot_model_run(g->decoder.model, g->inputs, feeds + states, g->outputs, states));
  }
  for (Sequence *sequence = first; sequence < end; sequence++)
    if (sequence->running) sequence->cached += batch.time, sequence->side = !side;
  size_t expected = type_bytes(g->decoder.logits->type, (int64_t)(batch.count * g->info.vocabulary));
  if (is_step && ingot_tensor_bytes(logits) != expected)
    return fail(INGOT_ERROR_MODEL, "the model does not give %zu logits for a token, as genai_config.json says",
                g->info.vocabulary);
  return INGOT_OK;
}

/* Brings all of the sequence's tokens but the last into its states. */
static ingot_status catch_up(ingot_generator *g, Sequence *sequence) {
  size_t wanted = sequence->count - 1;
  bool is_long = sequence->count > g->decoder.short_length;
  states_rewind(g, sequence, is_long == sequence->long_keys ? wanted : 0);
  sequence->long_keys = is_long;
  if (sequence->cached == wanted) return INGOT_OK;
  if (!g->decoder.in_place) states_rewind(g, sequence, 0);
  TRY(states_reserve(g, (int64_t)sequence->count));
  while (sequence->cached < wanted) {
    size_t time = MIN(wanted - sequence->cached, g->chunk);
    for (size_t i = 0; i < time; i++) put(g, FEED_TOKENS, i, sequence->tokens[sequence->cached + i]);
    TRY(run(g, (Batch){(size_t)(sequence - g->sequences), 1, time}, false));
    g->prompt_tokens += time;
  }
  return states_save(g, sequence);
}

/* A batch has one length for keys that are given anew, and one set of rotary tables. */
static bool take_turns(const ingot_generator *g) {
  bool turns = !g->decoder.in_place;
  for (const Sequence *s = g->sequences; s < g->sequences + g->info.sequences; s++)
    turns |= s->long_keys || s->count > g->decoder.short_length;
  return turns;
}

static bool takes_part(const Sequence *sequence, const Sequence *asked, bool turns) {
  return sequence->running && (!turns || sequence == asked);
}

/* Chooses the next step's batch, and gives it the tokens that the host knows. An idle sequence between two
 * others is run with them. */
static ingot_status gather(ingot_generator *g, const Sequence *asked) {
  size_t first = g->info.sequences, end = 0;
  bool turns = take_turns(g);
  for (size_t i = 0; i < g->info.sequences; i++) {
    if (!takes_part(&g->sequences[i], asked, turns)) continue;
    TRY(catch_up(g, &g->sequences[i]));
    first = MIN(first, i), end = i + 1;
  }
  g->batch = (Batch){first, end - first, 1};
  for (size_t i = first; i < end; i++) {
    Sequence *sequence = &g->sequences[i];
    put(g, FEED_TOKENS, i - first, sequence->running ? sequence->tokens[sequence->count - 1] : 0);
    TRY(sampler_prepare(g, sequence));
    sequence->queued = sequence->running;
  }
  return INGOT_OK;
}

static ingot_status start(ingot_generator *g) {
  TRY(run(g, g->batch, true));
  TRY(sampler_launch(g, g->batch, step_at(g, g->started + 1)->feeds[FEED_TOKENS]));
  TRY(ingot_event_record(g->stream, step_at(g, g->started)->done));
  g->started++;
  return INGOT_OK;
}

/* Whether the same batch has another step to take after the one that is queued. */
static bool goes_on(const ingot_generator *g, const Sequence *asked) {
  bool goes = g->sequences[g->batch.first].queued && g->sequences[g->batch.first + g->batch.count - 1].queued;
  bool turns = take_turns(g);
  for (const Sequence *s = g->sequences; s < g->sequences + g->info.sequences; s++) {
    bool has_next = s->count + 1 < MIN(s->limit, g->info.context) && s->count != g->decoder.short_length;
    goes &= takes_part(s, asked, turns) == s->queued && (!s->queued || has_next);
  }
  return goes;
}

static void append(const ingot_generator *g, Sequence *sequence, int32_t token) {
  bool ends = false;
  for (size_t i = 0; i < g->info.end_token_count; i++) ends |= token == g->info.end_tokens[i];
  sequence->tokens[sequence->count++] = token;
  ends = (ends && !sequence->sampling.ignore_end) || sequence->count == sequence->limit;
  sequence->full = !ends && sequence->count == g->info.context;
  sequence->running = !ends && !sequence->full;
}

static ingot_status finish(ingot_generator *g) {
  TRY(ingot_event_wait(step_at(g, g->finished)->done, INFINITY));
  TRY(end_run(step_at(g, g->finished)));
  const void *tokens = ingot_buffer_data(step_at(g, ++g->finished)->feeds[FEED_TOKENS]);
  for (size_t row = 0; row < g->batch.count; row++) {
    Sequence *sequence = &g->sequences[g->batch.first + row];
    if (sequence->queued)
      append(g, sequence, (int32_t)scalar_load(g->decoder.feeds[FEED_TOKENS]->type, tokens, (int64_t)row).i);
    sequence->queued &= sequence->running && g->finished < g->started;
  }
  return INGOT_OK;
}

static ingot_status advance(ingot_generator *g, const Sequence *asked) {
  if (g->started == g->finished) {
    TRY(gather(g, asked));
    TRY(start(g));
  }
  if (goes_on(g, asked)) TRY(start(g));
  return finish(g);
}

ingot_status steps_advance(ingot_generator *g, const Sequence *asked) {
  ingot_status status = advance(g, asked);
  if (!status) return INGOT_OK;
  /* The queued steps are dropped. The host has the tokens, from which the states can be made again. */
  drop_steps(g);
  g->started = g->finished;
  for (Sequence *sequence = g->sequences; sequence < g->sequences + g->info.sequences; sequence++) {
    if (sequence->count) states_rewind(g, sequence, sequence->count - 1);
    sequence->queued = false;
  }
  return status == INGOT_ERROR_REPEAT ? INGOT_OK : status;
}
