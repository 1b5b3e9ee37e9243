# Libraries come from the system if it has them, and otherwise from the distribution's packages, unpacked
# without root into .deps/. `make deps` unpacks them all, for a copy of the tree on a machine with no network.
# JPEG=0 leaves JPEG to stb_image, and WEBP=0 leaves WebP out.
DEPS ?= .deps
FETCH := sh mk/fetch.sh $(DEPS)

REQUIRED := stb cjson
OPTIONAL := $(if $(filter 0,$(JPEG)),,jpeg) $(if $(filter 0,$(WEBP)),,webp)

# A header, and a name in it that shows the right library: plain libjpeg has no JCS_EXT_RGB.
probe_stb := stb/stb_image.h stbi_convert_iphone_png_to_rgb_thread
probe_cjson := cjson/cJSON.h cJSON_ParseWithLengthOpts
probe_jpeg := jpeglib.h JCS_EXT_RGB
probe_webp := webp/decode.h WebPDecode
has = $(shell $(CC) $(CPPFLAGS) -E -include $(word 1,$(1)) -x c /dev/null 2>/dev/null | grep -q $(word 2,$(1)) && echo yes)
unpacked = $(foreach name,$(1),$(if $(wildcard $(DEPS)/$(name)/include),$(name)))

ON_SYSTEM := $(foreach name,$(REQUIRED) $(OPTIONAL),$(if $(call has,$(probe_$(name))),$(name)))
NOT_ON_SYSTEM := $(filter-out $(ON_SYSTEM),$(REQUIRED) $(OPTIONAL))
UNPACKED := $(call unpacked,$(NOT_ON_SYSTEM))
MISSING := $(filter-out $(UNPACKED),$(NOT_ON_SYSTEM))

# A missing optional library alone sends only `make demo` to the network.
ifneq ($(filter-out clean deps dist uninstall format,$(or $(MAKECMDGOALS),all)),)
ifeq ($(shell command -v $(firstword $(CC))),)
$(error There is no C compiler ($(CC)). On Debian or Ubuntu: sudo apt-get install build-essential)
endif
ifneq ($(filter $(REQUIRED) $(if $(filter demo,$(MAKECMDGOALS)),$(OPTIONAL)),$(MISSING)),)
UNPACKED += $(shell $(FETCH) $(MISSING))
ifneq ($(filter-out $(ON_SYSTEM) $(UNPACKED),$(REQUIRED)),)
$(error Cannot build without: $(filter-out $(ON_SYSTEM) $(UNPACKED),$(REQUIRED)))
endif
endif
endif

FOUND := $(ON_SYSTEM) $(UNPACKED)
DEPS_LIBRARY_FOLDERS := $(foreach name,$(filter-out stb,$(UNPACKED)),$(DEPS)/$(name)/lib)

PROJECT_FLAGS += $(UNPACKED:%=-isystem $(DEPS)/%/include)
PROJECT_FLAGS += $(if $(filter jpeg,$(FOUND)),-DTFUSE_HAVE_JPEG) $(if $(filter webp,$(FOUND)),-DTFUSE_HAVE_WEBP)
LIBS += $(DEPS_LIBRARY_FOLDERS:%=-L%) $(patsubst %,-l%,$(filter cjson jpeg webp,$(FOUND)))

# The old kind of run path also serves what those libraries load in turn. An installation has its own copies.
ifneq ($(DEPS_LIBRARY_FOLDERS),)
override LDFLAGS += -Wl,--disable-new-dtags -Wl,-rpath,'$$ORIGIN/../lib/tensorfuse:$$ORIGIN/tensorfuse' \
    $(foreach folder,$(DEPS_LIBRARY_FOLDERS),-Wl,-rpath,'$(abspath $(folder))')
endif

.PHONY: deps
deps:
	@$(FETCH) $(REQUIRED) $(OPTIONAL) > /dev/null
