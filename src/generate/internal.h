/* A generator: a decoder, the states that it carries from run to run, and a sampler. */
#ifndef INGOT_GENERATE_INTERNAL_H
#define INGOT_GENERATE_INTERNAL_H

#include "base/arena.h"
#include "base/memory.h"

#include <ingot/generate.h>
#include <ingot/model.h>
#include <stdatomic.h>

/* A run reads a state from one side and writes it to the other, unless it is updated in place. */
enum { SIDES = 2, SNAPSHOT = SIDES };

/* An input that an output of the run before supplies: keys, values, or the state of a convolution or a recurrence. */
typedef struct State {
  ingot_tensor past; /* of one sequence, without memory */
  const char *present;
  bool has_places; /* on axis 2, one for each token */
  ingot_buffer *sides[SIDES + 1];
} State;

typedef enum Feed { FEED_TOKENS, FEED_MASK, FEED_POSITIONS, FEEDS } Feed;

typedef struct Decoder {
  ingot_model *model;
  const ingot_port *feeds[FEEDS], *logits; /* a model may lack a mask and positions */
  LIST(State) states;
  bool in_place;  /* keys and values have room to spare, and a run adds to them. Else it gives them anew, longer. */
  bool rewinds;   /* all states are in place, so a sequence can go back to any of its tokens */
  int64_t window; /* the fewest places that a sliding cache takes */
  int64_t places; /* that each sequence has now */
  size_t short_length; /* a longer mask gets other rotary tables; see rotary.c */
} Decoder;

typedef struct Sampler {
  ingot_kernel *survey, *choose;
  ingot_buffer *logits, *rules, *tiles, *candidates;
} Sampler;

typedef struct Sequence {
  int32_t *tokens;
  size_t count, given, limit; /* that it has, that the caller has seen, and at which max_tokens ends it */
  size_t cached, saved;       /* that are in its states once queued work ends, and that are in the snapshot */
  int side;                   /* that holds its states */
  ingot_sampling sampling;
  bool long_keys;     /* those in the cache are from the rotary tables for long sequences */
  bool running, full; /* the second if only the context has ended it */
  bool queued;        /* the steps that are queued give its tokens */
} Sequence;

/* A run for the sequences [first, first + count), with `time` tokens of each. */
typedef struct Batch {
  size_t first, count, time;
} Batch;

/* Pinned inputs. One set is filled while a run reads the other. */
typedef struct QueuedStep {
  ingot_buffer *feeds[FEEDS];
  ingot_run *run;    /* until it has been waited for */
  ingot_event *done; /* after the sampler */
} QueuedStep;

struct ingot_generator {
  Arena arena;
  ingot_device *device;
  ingot_generator_info info;
  size_t chunk;
  atomic_bool cancel;

  Mutex lock; /* guards the rest */
  ingot_stream *stream;
  Decoder decoder;
  Sampler sampler;
  Sequence *sequences;
  ingot_tensor *inputs, *outputs;
  QueuedStep steps[SIDES];
  Batch batch;                /* of the steps that are queued */
  uint64_t started, finished; /* steps */
  uint64_t prompt_tokens;
};

/* folder.c; unwinds through the generator's arena. */
void folder_read(ingot_generator *g, const char *folder, const ingot_generator_options *options);

/* states.c */
int64_t states_places(const ingot_generator *g, int64_t tokens);
ingot_status states_reserve(ingot_generator *g, int64_t tokens);
void states_release(Decoder *decoder);
uint64_t states_bytes(const ingot_generator *g, int64_t places);
/* Leaves at most `count` tokens cached, and fewer where the states have to go back to their snapshot. */
void states_rewind(const ingot_generator *g, Sequence *sequence, size_t count);
void states_spoil(const ingot_generator *g, Sequence *sequence);
ingot_status states_move(ingot_generator *g, Sequence *sequence, int side);
ingot_status states_save(ingot_generator *g, Sequence *sequence);
void states_bind(const ingot_generator *g, Batch batch, int side, ingot_tensor *pasts, ingot_tensor *presents);

/* steps.c */
ingot_status steps_open(ingot_generator *g);
void steps_close(ingot_generator *g);
/* Reads one step, in which `asked` may not have had a part yet. */
ingot_status steps_advance(ingot_generator *g, const Sequence *asked);

/* sampler.c */
ingot_status sampler_open(ingot_generator *g);
void sampler_close(Sampler *sampler);
ingot_status sampler_prepare(ingot_generator *g, const Sequence *sequence);
/* Chooses from the batch's logits, and writes the tokens as the model takes them. */
ingot_status sampler_launch(ingot_generator *g, Batch batch, ingot_buffer *tokens);

#endif
