// A large batch of pixels crosses the bus in pieces, and each runs the first layers as soon as it has landed.
// Their maps are large, so that a few images fill the GPU. From the joint on, the pieces run together.
#include "engine/cuda/backend.h"
#include "kernels/cuda/wave.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static const double LEAST_GAIN_MICROSECONDS = 40, LAUNCH_MICROSECONDS = 1;

static size_t piece_bytes(const tfuse_plan *plan) {
    return plan->batch / TFUSE_CUDA_PIECES * tfuse_cuda_picture_bytes(plan);
}

// ---- Tiles. A whole batch's are often whole images, of which a piece has too few for the multiprocessors.

typedef struct {
    tfuse_problem problem; // first, so that the judge can find the rest
    const tfuse_binding *whole;
} piece_problem;

// Sums that are split otherwise would give other bits.
static double judge(const tfuse_binding *b, const tfuse_choice *choice) {
    const tfuse_binding *whole = ((const piece_problem *)b->problem)->whole;
    return b->splits == whole->splits && !b->scratch_bytes ? choice->family->cost(b) : INFINITY;
}

// Means and their shares are added in an order that follows the configuration. They are so few that a trial
// could miss the change.
static tfuse_choice keep_tiles(const piece_problem *piece, tfuse_choice choice) {
    _Alignas(64) char arguments[TFUSE_ARGUMENT_BYTES];
    tfuse_binding b = {&piece->problem, piece->whole->gpu, piece->problem.stages->output.n,
                       .call.arguments = arguments};
    choice.microseconds = tfuse_bind(&b, &choice) ? judge(&b, &choice) : INFINITY;
    return choice;
}

// The best configuration of a step's family for a piece. With a cost of infinity, the whole batch's stays.
static tfuse_choice retile(const tfuse_plan *plan, const tfuse_step *step, piece_problem *piece) {
    const tfuse_family *family = tfuse_cuda_choice(step)->family;
    if (family == tfuse_families[0] || step->launch_count > 1)
        return (tfuse_choice){.microseconds = INFINITY};
    piece->whole = tfuse_cuda_binding(step);
    piece->problem = *piece->whole->problem;
    for (tfuse_stage *stage = piece->problem.stages; stage < piece->problem.stages + step->stages; stage++) {
        tfuse_tensor *values[] = {&stage->input, &stage->output, &stage->second};
        for (int i = 0; i < 2 + !!stage->second.c; i++)
            values[i]->n = plan->batch / TFUSE_CUDA_PIECES, values[i]->data = NULL;
    }
    if (strpbrk(piece->problem.form, "stv")) return keep_tiles(piece, *tfuse_cuda_choice(step));
    return tfuse_search_family(family, &piece->problem, piece->whole->gpu, judge);
}

// ---- The joint

// Adds a step's microseconds for the whole batch, and for a piece.
static void add_costs(const tfuse_device *device, const tfuse_plan *plan, const tfuse_step *step,
                      double *whole, double *each) {
    *each += step->launch_count * LAUNCH_MICROSECONDS;
    if (step->stages) {
        piece_problem piece;
        *whole += tfuse_cuda_choice(step)->microseconds;
        *each += fmin(retile(plan, step, &piece).microseconds, tfuse_cuda_choice(step)->microseconds);
    }
    for (const tfuse_launch *launch = step->launches + !!step->stages;
         launch < step->launches + step->launch_count; launch++) {
        *whole += tfuse_copy_microseconds(&device->gpu, launch->bytes);
        *each += tfuse_copy_microseconds(&device->gpu, launch->bytes / TFUSE_CUDA_PIECES);
    }
}

// A row of legs needs all the multiprocessors, and a problem's scratch memory is laid out for tracks.
static bool needs_whole_batch(const tfuse_step *step) {
    return step->stages && (step->scratch_bytes || tfuse_cuda_choice(step)->family->joins);
}

// The last piece is done its own time after the upload, or later if the pieces queue for the GPU. Two run at
// once, so each holds the next up for longer than its share of the whole batch, but not for its own time.
void tfuse_cuda_choose_pieces(const tfuse_device *device, tfuse_plan *plan) {
    enum { LEAST_PIECE_BYTES = 2 << 20 };
    if (!tfuse_takes_pictures(plan->steps[0].output.c) || piece_bytes(plan) < LEAST_PIECE_BYTES ||
        piece_bytes(plan) % TFUSE_CUDA_PIXEL_ALIGNMENT)
        return;
    const double crossing = (double)piece_bytes(plan) / TFUSE_CUDA_BUS_BYTES;
    double whole = 0, each = 0, best = LEAST_GAIN_MICROSECONDS;
    for (int i = 1;
         i < plan->graph->node_count && each < 2 * crossing && !needs_whole_batch(&plan->steps[i]);) {
        add_costs(device, plan, &plan->steps[i], &whole, &each);
        const double interval = (each + whole / TFUSE_CUDA_PIECES) / 2,
                     gain = whole - each - (TFUSE_CUDA_PIECES - 1) * fmax(interval - crossing, 0);
        i += tfuse_step_span(&plan->steps[i]);
        if (gain > best) best = gain, plan->pieces = TFUSE_CUDA_PIECES, plan->joint = i;
    }
}

// ---- Graphs

// The last piece is on the stream that goes on from the joint.
static tfuse_cuda_queue queue_of(const tfuse_device *device, int piece) {
    return tfuse_cuda_track(device, (TFUSE_CUDA_PIECES - 1 - piece) % 2);
}

// Gives a copy of a step the launch of a piece.
static bool prepare_for_pieces(const tfuse_device *device, int index, tfuse_step *step) {
    piece_problem piece;
    const tfuse_choice choice = retile(device->plan, step, &piece);
    if (isinf(choice.microseconds)) return true;
    tfuse_target target = *device->target;
    target.preparing = index;
    step->launch_count = 0, step->output.n = piece.problem.stages->output.n;
    return tfuse_cuda_keep_problem(step, &piece.problem, &(tfuse_solution){choice}, piece.whole->backwards) &&
           tfuse_cuda_prepare_problem(step, &target);
}

static bool capture_piece(tfuse_device *device, tfuse_plan *early, int piece) {
    const tfuse_cuda_queue queue = queue_of(device, piece);
    const int count = early->batch / TFUSE_CUDA_PIECES;
    if (!tfuse_cuda_check(tfuse_cuda_capture_begin(queue.stream))) return false;
    const bool launched =
        tfuse_cuda_convert_pixels(device, (tfuse_cuda_share){queue.stream, (size_t)piece * count, count},
                                  device->landing + piece * piece_bytes(early)) &&
        tfuse_cuda_launch_share(early, queue, piece, TFUSE_CUDA_PIECES, 0, early->joint);
    return tfuse_cuda_finish_capture(queue.stream, launched, &device->piece_graphs[piece]);
}

// The graphs hold all that they need of the copied steps.
bool tfuse_cuda_capture_pieces(tfuse_device *device, bool own_tiles) {
    tfuse_plan *plan = device->plan, early = *plan;
    early.in_pieces = true;
    early.steps = tfuse_allocate((size_t)plan->graph->node_count, sizeof *early.steps);
    if (!early.steps) return false;
    memcpy(early.steps, plan->steps, plan->graph->node_count * sizeof *early.steps);
    bool ok = device->upload_stream || tfuse_cuda_check(tfuse_cuda_stream_create(&device->upload_stream));
    for (int i = 1; ok && own_tiles && i < plan->joint; i++)
        ok = !early.steps[i].stages || prepare_for_pieces(device, i, &early.steps[i]);
    for (int piece = 0; ok && piece < TFUSE_CUDA_PIECES; piece++) ok = capture_piece(device, &early, piece);
    for (int i = 1; i < plan->joint; i++)
        if (early.steps[i].state != plan->steps[i].state) free(early.steps[i].state);
    free(early.steps);
    plan->in_pieces = true;
    ok = ok && tfuse_cuda_capture_pass(device, plan->joint, &device->late_graph);
    plan->in_pieces = false;
    tfuse_plan_enter_share(plan, 0, 1);
    return ok;
}

void tfuse_cuda_drop_pieces(tfuse_device *device) {
    for (int i = 0; i < TFUSE_CUDA_PIECES; i++) {
        tfuse_cuda_graph_destroy(device->piece_graphs[i]);
        device->piece_graphs[i] = NULL;
    }
    tfuse_cuda_graph_destroy(device->late_graph);
    device->late_graph = NULL;
}

// ---- Running

// A lane's batch may still be on the first stream.
bool tfuse_cuda_start_piece(const tfuse_device *device, int piece) {
    void *stream = queue_of(device, piece).stream, *first = device->queue.stream;
    int code = piece ? 0 : tfuse_cuda_stream_follow(device->second_stream, first);
    if (!code) code = tfuse_cuda_stream_follow(stream, device->upload_stream);
    if (!code) code = tfuse_cuda_graph_launch(device->piece_graphs[piece], stream);
    if (code || piece < TFUSE_CUDA_PIECES - 1) return tfuse_cuda_check(code);
    return tfuse_cuda_check(tfuse_cuda_stream_follow(first, device->second_stream)) &&
           tfuse_cuda_check(tfuse_cuda_graph_launch(device->late_graph, first));
}
