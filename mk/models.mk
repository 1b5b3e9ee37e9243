# Compiles the files of models/ into the command, so that an installed one needs no checkout.
FAMILY_FILES := $(sort $(wildcard models/*.json))
TOOL_SOURCES += $(BUILD)/generated/models.c

# Prints a file as a C string, a line at a time.
as_c_string = sed 's/[\\"?]/\\&/g; s/.*/"&\\n"/' $(1)

$(BUILD)/generated/models.c: $(FAMILY_FILES) models/imagenet_labels.txt models mk/models.mk
	@mkdir -p $(@D)
	@{ echo '#include "weights_tools/timm/timm.h"'; \
	   echo 'const char *const tfuse_family_texts[] = {'; \
	   for file in $(FAMILY_FILES); do $(call as_c_string,$$file); echo ,; done; \
	   echo 'NULL};'; \
	   echo 'const char *const tfuse_imagenet_label_text ='; \
	   $(call as_c_string,models/imagenet_labels.txt); echo ';'; } > $@
