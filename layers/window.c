// The geometry of windows, for convolution and pooling.
#include "layers/node.h"

#include <limits.h>

static long long span(const tfuse_window *window, int axis) {
    return (long long)(window->size[axis] - 1) * window->dilation[axis] + 1;
}

tfuse_window tfuse_window_resolve(tfuse_window window, bool same, int h, int w) {
    for (int axis = 0; same && axis < 2; axis++) {
        int extent = axis ? w : h;
        int last_start = (extent - 1) / window.stride[axis] * window.stride[axis];
        long long missing = last_start + span(&window, axis) - extent;
        int total = missing > 0 ? (int)missing : 0;
        window.pad[axis] = total / 2;
        window.pad[axis + 2] = total - total / 2;
    }
    return window;
}

int tfuse_window_extent(const tfuse_window *window, int axis, int input_extent) {
    long long room = (long long)input_extent + window->pad[axis] + window->pad[axis + 2] - span(window, axis);
    return room < 0 || room >= INT_MAX ? 0 : (int)(room / window->stride[axis]) + 1;
}

tfuse_window tfuse_window_square(int size, int stride, int pad) {
    return (tfuse_window){{size, size}, {stride, stride}, {1, 1}, {pad, pad, pad, pad}};
}
