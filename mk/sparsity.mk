# The program behind the tables of docs/pruning.md.
$(BUILD)/time_sparsity: $(call objects,tests/sparsity/main.c weights_tools/prune.c) $(LIBRARY_OBJECTS)
	$(CC) $(CFLAGS) $(LDFLAGS) $^ $(LIBS) -o $@
