// Names what is in a photo:  classify MODEL.tfuse PHOTO
//     cc classify.c $(pkg-config --cflags --libs tensorfuse) -o classify
#include <stdio.h>
#include <tensorfuse.h>

enum { TOP = 3 };

int main(int argc, char **argv) {
    static unsigned char photo[1 << 26];
    FILE *file = argc == 3 ? fopen(argv[2], "rb") : NULL;
    if (!file) {
        fputs("usage: classify MODEL.tfuse PHOTO, where PHOTO is a file that can be read\n", stderr);
        return 2;
    }
    size_t size = fread(photo, 1, sizeof photo, file);
    fclose(file);

    tfuse_model *model = NULL;
    tfuse_context *context = NULL;
    tfuse_prediction best[TOP];
    tfuse_status status = tfuse_model_load(argv[1], &model);
    if (status == TFUSE_OK) status = tfuse_context_create(model, NULL, &context); // on a GPU if there is one
    if (status == TFUSE_OK) status = tfuse_classify_encoded(context, photo, size, TOP, best);

    if (status != TFUSE_OK) fprintf(stderr, "classify: %s\n", tfuse_last_error());
    for (int i = 0; status == TFUSE_OK && i < TOP; i++)
        printf("%5.1f%%  %d %s\n", 100 * best[i].probability, best[i].index,
               best[i].label ? best[i].label : "");

    tfuse_context_free(context);
    tfuse_model_free(model);
    return status != TFUSE_OK;
}
