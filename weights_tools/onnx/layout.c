#include "weights_tools/onnx/layout.h"

#include "layers/error.h"

#include <string.h>

// Joins the piece to the last one where they are neighbouring digits, so that a view has one spelling.
static void append(onnx_layout *layout, onnx_piece piece) {
    if (piece.size == 1) return;
    onnx_piece *last = layout->piece_count ? &layout->pieces[layout->piece_count - 1] : NULL;
    if (last && last->dim == piece.dim && last->axis == piece.axis && last->step == piece.size * piece.step) {
        last->size *= piece.size;
        last->step = piece.step;
    } else if (layout->piece_count < ONNX_MAX_PIECES) { // a view that is full is refused by its maker
        layout->pieces[layout->piece_count++] = piece;
    }
}

static void append_dim(onnx_layout *layout, int dim, const onnx_layout *source, int source_dim) {
    for (int i = 0; i < source->piece_count; i++) {
        onnx_piece piece = source->pieces[i];
        if (piece.dim == source_dim) append(layout, (onnx_piece){dim, piece.axis, piece.size, piece.step});
    }
}

// Leaves room for the one piece that each dimension of size 1 may gain later.
static bool has_room(const onnx_layout *layout) {
    return layout->piece_count <= ONNX_MAX_PIECES - ONNX_MAX_RANK;
}

onnx_layout onnx_layout_plain(int batch, tfuse_shape shape, int rank) {
    onnx_layout layout = {.dims.rank = rank, .extent = {batch, shape.c, shape.h, shape.w}};
    for (int dim = 0; dim < rank; dim++) {
        onnx_axis axis = rank == 3 && dim == 2 ? AXIS_W : (onnx_axis)dim;
        layout.dims.size[dim] = layout.extent[axis];
        append(&layout, (onnx_piece){dim, axis, layout.extent[axis], 1});
    }
    return layout;
}

tfuse_shape onnx_layout_shape(const onnx_layout *layout) {
    return (tfuse_shape){layout->extent[AXIS_C], layout->extent[AXIS_H], layout->extent[AXIS_W]};
}

static bool same_pieces(const onnx_layout *a, const onnx_layout *b) {
    return a->piece_count == b->piece_count &&
           memcmp(a->pieces, b->pieces, a->piece_count * sizeof a->pieces[0]) == 0;
}

bool onnx_layout_equal(const onnx_layout *a, const onnx_layout *b) {
    return onnx_dims_equal(&a->dims, &b->dims) && same_pieces(a, b);
}

// The pieces as if the tensor had one dimension.
static onnx_layout unravel(const onnx_layout *layout) {
    onnx_layout line = {0};
    for (int dim = 0; dim < layout->dims.rank; dim++) append_dim(&line, 0, layout, dim);
    return line;
}

bool onnx_layout_is_ordered(const onnx_layout *layout) {
    onnx_layout line = unravel(layout);
    for (int i = 1; i < line.piece_count; i++)
        if (line.pieces[i].axis <= line.pieces[i - 1].axis) return false;
    return true;
}

bool onnx_layout_holds(const onnx_layout *layout, unsigned dims, unsigned axes) {
    for (int i = 0; i < layout->piece_count; i++)
        if ((dims >> layout->pieces[i].dim & 1) != (axes >> layout->pieces[i].axis & 1)) return false;
    return true;
}

bool onnx_layout_dim_is(const onnx_layout *layout, int dim, onnx_axis axis) {
    int pieces = 0;
    for (int i = 0; i < layout->piece_count; i++) pieces += layout->pieces[i].dim == dim;
    return pieces <= 1 && onnx_layout_holds(layout, ONNX_BIT(dim), ONNX_BIT(axis));
}

int onnx_layout_shuffle(const onnx_layout *layout, int *dim) {
    for (int i = 0; i + 1 < layout->piece_count; i++) {
        onnx_piece member = layout->pieces[i], group = layout->pieces[i + 1];
        if (member.axis != AXIS_C || group.axis != AXIS_C || member.step != 1) continue;
        *dim = member.dim;
        if (group.dim == *dim && member.size * group.size == layout->extent[AXIS_C] &&
            layout->dims.size[*dim] == layout->extent[AXIS_C])
            return group.size;
    }
    return 0;
}

void onnx_layout_locate(const onnx_layout *layout, int dim, size_t index, int at[AXES]) {
    memset(at, 0, AXES * sizeof *at);
    for (int i = layout->piece_count - 1; i >= 0; i--) {
        onnx_piece piece = layout->pieces[i];
        if (piece.dim != dim) continue;
        at[piece.axis] += (int)(index % piece.size) * piece.step;
        index /= piece.size;
    }
}

static void replace_dim(onnx_layout *layout, onnx_piece piece) {
    const onnx_layout old = *layout;
    layout->dims.size[piece.dim] = piece.size;
    layout->piece_count = 0;
    for (int dim = 0; dim < old.dims.rank; dim++) {
        if (dim == piece.dim)
            append(layout, piece);
        else
            append_dim(layout, dim, &old, dim);
    }
}

void onnx_layout_assign(onnx_layout *layout, int dim, onnx_axis axis, int extent) {
    for (int i = 0; i < layout->piece_count; i++)
        if (layout->pieces[i].dim == dim) layout->extent[layout->pieces[i].axis] = 1;
    if (extent > 1) layout->extent[axis] = extent;
    replace_dim(layout, (onnx_piece){dim, axis, extent, 1});
}

const onnx_piece *onnx_layout_branches(const onnx_layout *layout, unsigned dims) {
    const onnx_piece *found = NULL;
    for (int i = 0; i < layout->piece_count; i++) {
        if (!(dims & ONNX_BIT(layout->pieces[i].dim))) continue;
        if (found) return NULL;
        found = &layout->pieces[i];
    }
    return found && found->axis == AXIS_C && found->size * found->step == layout->extent[AXIS_C] ? found
                                                                                                 : NULL;
}

void onnx_layout_set_branches(onnx_layout *layout, int dim, int count) {
    int width = layout->extent[AXIS_C] / (int)layout->dims.size[dim];
    layout->extent[AXIS_C] = count * width;
    replace_dim(layout, (onnx_piece){dim, AXIS_C, count, width});
}

bool onnx_layout_reshape(onnx_layout *layout, const onnx_dims *dims) {
    onnx_layout line = unravel(layout), result = *layout;
    result.dims = *dims;
    result.piece_count = 0;
    onnx_piece *next = line.pieces;
    for (int dim = 0; dim < dims->rank; dim++) {
        for (int64_t wanted = dims->size[dim]; wanted > 1;) {
            int taken = wanted < next->size ? (int)wanted : next->size;
            if (wanted % taken || next->size % taken || !has_room(&result))
                return tfuse_fail(TFUSE_FAULT_UNSUPPORTED,
                                  "reshaping %s to %s cuts across images, channels, rows or columns",
                                  onnx_show_dims(&layout->dims).text, onnx_show_dims(dims).text);
            wanted /= taken;
            next->size /= taken;
            append(&result, (onnx_piece){dim, next->axis, taken, next->step * next->size});
            if (next->size == 1) next++;
        }
    }
    *layout = result;
    return true;
}

void onnx_layout_transpose(onnx_layout *layout, const int *order) {
    const onnx_layout old = *layout;
    layout->piece_count = 0;
    for (int dim = 0; dim < old.dims.rank; dim++) {
        layout->dims.size[dim] = old.dims.size[order[dim]];
        append_dim(layout, dim, &old, order[dim]);
    }
}

bool onnx_layout_broadcast(const onnx_layout *a, const onnx_layout *b, onnx_layout *result) {
    onnx_layout both = {0};
    if (!onnx_broadcast(&a->dims, &b->dims, &both.dims)) return false;
    bool ok = true;
    for (int dim = 0; dim < both.dims.rank; dim++) {
        onnx_layout left = {0}, right = {0};
        append_dim(&left, dim, a, dim - (both.dims.rank - a->dims.rank));
        append_dim(&right, dim, b, dim - (both.dims.rank - b->dims.rank));
        ok &= !left.piece_count || !right.piece_count || same_pieces(&left, &right);
        append_dim(&both, dim, left.piece_count ? &left : &right, dim);
    }
    // An axis that the operands hold in different dimensions would count twice.
    double count = 1;
    for (int axis = 0; axis < AXES; axis++) {
        int left = a->extent[axis], right = b->extent[axis];
        ok &= left == right || left == 1 || right == 1;
        both.extent[axis] = left > right ? left : right;
        count *= both.extent[axis];
    }
    if (!ok || count != (double)onnx_count(&both.dims) || !has_room(&both))
        return tfuse_fail(TFUSE_FAULT_UNSUPPORTED, "the operands, %s and %s, arrange their axes differently",
                          onnx_show_dims(&a->dims).text, onnx_show_dims(&b->dims).text);
    *result = both;
    return true;
}
