#include "samples/cli/pipeline.h"

#include "layers/error.h"
#include "samples/cli/memory.h"
#include "samples/cli/model.h"
#include "samples/cli/output.h"
#include "samples/cli/prefetch.h"

#include <malloc.h>
#include <string.h>
#include <sys/stat.h>

typedef struct {
    tfuse_context *context;
    const result_receiver *receiver;
    int top;
    tfuse_prediction *predictions; // [batch][top]
    progress_bar *bar;
    bool shares_terminal; // results and the bar
    long classified, failed, skipped;
} pipeline;

// Decoding threads may be waiting on a pipe, so they cannot be joined.
_Noreturn static void abandon(pipeline *run) {
    progress_hide(run->bar);
    _exit(report_failure());
}

// Runs the photos that were decoded, and leaves their predictions in a row.
static void classify_batch(pipeline *run, const photo_batch *batch) {
    size_t bytes = prepared_bytes(run->context);
    int count = 0;
    for (int i = 0; i < batch->count; i++) {
        if (batch->photos[i].state != PHOTO_READY) continue;
        if (count < i) memcpy(batch->pixels + count * bytes, batch->pixels + i * bytes, bytes);
        count++;
    }
    if (count == 0) return;
    tfuse_status status =
        tfuse_classify_prepared(run->context, batch->pixels, count, run->top, run->predictions);
    if (status == TFUSE_OK) return;
    if (status != TFUSE_ERROR_NUMERIC) abandon(run);

    // A photo that overflows the model must not take its neighbours with it.
    const unsigned char *pixels = batch->pixels;
    tfuse_prediction *predictions = run->predictions;
    for (photo *each = batch->photos; each < batch->photos + batch->count; each++) {
        if (each->state != PHOTO_READY) continue;
        if (tfuse_classify_prepared(run->context, pixels, 1, run->top, predictions) == TFUSE_OK) {
            predictions += run->top;
        } else {
            each->state = PHOTO_FAILED;
            each->error = or_exit(strdup(tfuse_last_error()));
        }
        pixels += bytes;
    }
}

static void deliver_batch(pipeline *run, const photo_batch *batch) {
    const tfuse_prediction *predictions = run->predictions;
    output_begin_lines();
    for (const photo *each = batch->photos; each < batch->photos + batch->count; each++) {
        if (each->state == PHOTO_SKIPPED) {
            run->skipped++;
            continue;
        }
        if (run->shares_terminal) progress_hide(run->bar);
        photo_result result = {each->found.path, each->error, predictions, run->top, run->bar};
        bool accepted = run->receiver->receive(&result, run->receiver->argument);
        if (!each->error) predictions += run->top;
        ++*(accepted && !each->error ? &run->classified : &run->failed);
    }
    if (!output_end_lines()) abandon(run);
    progress_show(run->bar, run->classified + run->failed + run->skipped);
}

// A few named files need no more than a batch of that many.
static int choose_batch(const command_line *line, const path_source *source) {
    if (line->context.batch) return line->context.batch;
    if (source->list || source->operand_count > DEFAULT_BATCH) return DEFAULT_BATCH;
    for (int i = 0; i < source->operand_count; i++) {
        struct stat status;
        if (stat(source->operands[i], &status) == 0 && S_ISDIR(status.st_mode)) return DEFAULT_BATCH;
    }
    return source->operand_count;
}

// Left alone, glibc gives each decoded photo's pages back to the kernel, and faults them in for the next.
static void keep_freed_pages(void) {
#ifdef M_TRIM_THRESHOLD
    mallopt(M_MMAP_THRESHOLD, 32 << 20);
    mallopt(M_TRIM_THRESHOLD, 64 << 20);
#endif
}

static int summarise(const pipeline *run, const path_source *source, double seconds) {
    if (run->classified + run->failed == 0) {
        say("no images found (%ld other files skipped)", run->skipped);
        return source->operand_count ? EXIT_FAILURE : EXIT_SUCCESS; // an empty list is no fault
    }
    if (run->classified > 1 || run->failed || run->skipped)
        say("%ld classified, %ld failed, %ld skipped as not images, in %.3f s (%.0f images/s)",
            run->classified, run->failed, run->skipped, seconds, (double)run->classified / seconds);
    return run->failed ? EXIT_FAILURE : EXIT_SUCCESS;
}

static int run_pipeline(pipeline *run, const path_source *source, path_walk *walk, int batch, int threads) {
    int classes = tfuse_context_output(run->context, 0)->channels;
    run->top = run->receiver->top < classes ? run->receiver->top : classes;
    run->predictions = tfuse_allocate((size_t)batch * run->top, sizeof *run->predictions);
    keep_freed_pages();
    double start = seconds_now();
    prefetcher *ahead = run->predictions ? prefetch_start(run->context, walk, batch, threads) : NULL;
    if (!ahead) return report_failure();
    run->bar = progress_start(source);
    for (photo_batch taken; prefetch_take(ahead, &taken);) {
        classify_batch(run, &taken);
        deliver_batch(run, &taken);
    }
    progress_finish(run->bar);
    prefetch_free(ahead);
    return summarise(run, source, seconds_now() - start);
}

int classify_paths(tfuse_model *model, const command_line *line, const path_source *source,
                   const result_receiver *receiver) {
    int batch = choose_batch(line, source);
    path_walk *walk = walk_create(source);
    pipeline run = {walk ? open_context(model, line, batch, true) : NULL, receiver,
                    .shares_terminal = receiver->prints && isatty(STDOUT_FILENO)};
    int status =
        run.context ? run_pipeline(&run, source, walk, batch, line->context.threads) : report_failure();
    free(run.predictions);
    tfuse_context_free(run.context);
    walk_free(walk);
    return status;
}
