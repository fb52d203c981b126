#include "base/contents.h"

#include "base/table.h"
#include "base/workers.h"

#include <errno.h>

/* A piece stays in a core's cache between its reading, its hashing and its taking. */
enum { PIECE_BYTES = 1 << 20 };

typedef struct Piece {
  size_t index, offset;
  uint64_t hash;
} Piece;

typedef struct Pass {
  const ContentsJob *job;
  bool hashes_memory; /* which cannot change */
  LIST(Piece) pieces;
} Pass;

static ingot_status fail_changed(const DataFile *file) {
  return fail(INGOT_ERROR_FILE, "%s has changed since the model was loaded, and its weights are needed: load it again",
              file->path);
}

/* Not through a mapping, which would end the process if the file had shrunk. */
static ingot_status read_file(const DataFile *file, uint64_t offset, void *data, size_t size) {
  FILE *open = file->open ? file->open : file_open(file->path, FILE_READ);
  int64_t count = open ? file_read_at(open, offset, data, size) : -1;
  ingot_status status = count < 0 ? fail(INGOT_ERROR_FILE, "cannot read %s: %s", file->path, strerror(errno))
                        : (size_t)count < size ? fail_changed(file)
                                               : INGOT_OK;
  if (open && !file->open) fclose(open);
  return status;
}

static ingot_status visit_piece(void *context, size_t number) {
  const Pass *pass = context;
  const ContentsJob *job = pass->job;
  Piece *piece = &pass->pieces.at[number];
  const Contents *contents = job->all[piece->index];
  size_t size = MIN(contents->size - piece->offset, PIECE_BYTES);
  if (job->cancel && *job->cancel) return fail(INGOT_ERROR_CANCELLED, "reading the weights was cancelled");
  void *copy = contents->data ? NULL : malloc(size);
  if (!contents->data && !copy) return fail_memory(size);
  ingot_status status = copy ? read_file(contents->file, contents->offset + piece->offset, copy, size) : INGOT_OK;
  const void *data = copy ? copy : (const char *)contents->data + piece->offset;
  if (!status && (copy || pass->hashes_memory)) piece->hash = hash_bytes(0, data, size);
  if (!status && job->take) status = job->take(job->user, piece->index, piece->offset, data, size);
  free(copy);
  return status;
}

static void report(void *context, size_t done) {
  const Pass *pass = context;
  if (pass->job->progress) pass->job->progress(pass->job->user, done, pass->pieces.count);
}

static const uint64_t *run_pass(Arena *scratch, Pass pass) {
  const ContentsJob *job = pass.job;
  for (size_t i = 0; i < job->count; i++)
    for (size_t offset = 0; offset < job->all[i]->size; offset += PIECE_BYTES)
      *PUSH(scratch, pass.pieces) = (Piece){i, offset};
  arena_check(scratch, workers_run(&(Work){visit_piece, report, &pass, pass.pieces.count, job->most_threads}));
  uint64_t *hashes = NEW(scratch, uint64_t, job->count);
  for (size_t i = 0; i < pass.pieces.count; i++) {
    const Piece *piece = &pass.pieces.at[i];
    hashes[piece->index] = hash_number(hashes[piece->index], (int64_t)piece->hash);
  }
  return hashes;
}

const uint64_t *contents_hash(Arena *scratch, const ContentsJob *job) { return run_pass(scratch, (Pass){job, true}); }

void contents_read(Arena *scratch, const ContentsJob *job) {
  const uint64_t *hashes = run_pass(scratch, (Pass){job});
  for (size_t i = 0; i < job->count; i++)
    if (!job->all[i]->data && hashes[i] != job->all[i]->hash) arena_check(scratch, fail_changed(job->all[i]->file));
}
