// Classifies any number of files in flat memory: threads decode while batches run, and results keep their
// order.
#ifndef TFUSE_CLI_PIPELINE_H
#define TFUSE_CLI_PIPELINE_H

#include "samples/cli/command.h"
#include "samples/cli/progress.h"

typedef struct {
    const char *path;
    const char *error;           // or NULL, and then
    const tfuse_prediction *top; // the best classes, best first
    int top_count;
    progress_bar *bar; // to hide before writing to standard error
} photo_result;

typedef struct {
    // Called for each file that is not skipped. It may print whole lines. Returning false counts the file as
    // failed.
    bool (*receive)(const photo_result *result, void *argument);
    void *argument;
    int top;     // classes wanted; fewer come if the model has fewer
    bool prints; // a line to standard output for every file
} result_receiver;

// Says how many files were classified, failed and skipped, and returns the exit status. A failure of the
// device or of the output ends the process.
int classify_paths(tfuse_model *model, const command_line *line, const path_source *source,
                   const result_receiver *receiver);

#endif
