# The CUDA back end, built where nvcc can build it. CUDA=0 leaves it out, and CUDA=1 or a CUDA_ARCH insists on it.
# architectures.sh chooses the GPUs to compile for; the newest one's PTX is kept too, for newer cards.
ifeq ($(origin NVCC),undefined)
NVCC := $(firstword $(wildcard $(CUDA_HOME:%=%/bin/nvcc)) $(shell command -v nvcc) $(wildcard /usr/local/cuda/bin/nvcc))
endif
NVCCFLAGS ?= -O2

ifneq ($(and $(COMPILING),$(filter 1,$(or $(CUDA),1))),)
ARCHITECTURES := $(if $(NVCC),$(shell NVCCFLAGS='$(NVCCFLAGS)' sh mk/architectures.sh '$(NVCC)' \
    $(if $(CUDA_ARCH),'$(CUDA_ARCH)',$(if $(CUDA),portable))))
ifeq ($(ARCHITECTURES),)
ifneq ($(CUDA)$(and $(NVCC),$(CUDA_ARCH)),)
$(error $(if $(NVCC),Cannot build for the GPU; CUDA=0 builds the CPU engine alone,CUDA=1 needs nvcc: put it on the PATH or set CUDA_HOME))
endif
endif
override CUDA := $(if $(ARCHITECTURES),1,0)
endif

CUDA_KERNEL_SOURCES := $(wildcard kernels/cuda/*.cu kernels/cuda/*/*.cu)
CUDA_HOST_SOURCES := $(wildcard kernels/cuda/*.c kernels/cuda/*/*.c engine/cuda/*.c)
# Host code that calls the toolkit's libraries.
TOOLKIT_FILES := kernels/cuda/runtime.cu kernels/cuda/blas/library.cu

ifeq ($(CUDA),1)
# Toolkits, conda and Debian each keep the static runtime somewhere else; Debian's is on the linker's own path.
CUDA_ROOT := $(abspath $(dir $(realpath $(shell command -v $(NVCC))))..)
CUDA_RUNTIME := $(firstword $(wildcard $(patsubst %,$(CUDA_ROOT)/%/libcudart_static.a,lib64 lib targets/*/lib)))
CUDA_LIBS := $(patsubst %/,-L%,$(dir $(CUDA_RUNTIME))) -lcudart_static -lrt

CUDA_CODE := $(foreach arch,$(ARCHITECTURES),-gencode arch=compute_$(arch),code=sm_$(arch)) \
    -gencode arch=compute_$(lastword $(ARCHITECTURES)),code=compute_$(lastword $(ARCHITECTURES))

# Without exceptions, RTTI and guarded statics, the objects need no C++ runtime and a plain cc links them.
CUDA_FLAGS := -std=c++17 -Xfatbin -compress-all \
    -Xcompiler -fPIC,-fvisibility=hidden,-fno-exceptions,-fno-rtti,-fno-threadsafe-statics,-Wall

# A folder that holds a file named `hopper` is compiled for sm_90a, which runs on Hopper alone.
HOPPER_FOLDERS := $(dir $(wildcard kernels/cuda/*/hopper))
HOPPER_KERNELS := $(wildcard $(HOPPER_FOLDERS:%=%*.cu) )
ifeq ($(filter 90,$(ARCHITECTURES)),)
CUDA_KERNEL_SOURCES := $(filter-out $(HOPPER_KERNELS),$(CUDA_KERNEL_SOURCES))
CUDA_HOST_SOURCES := $(filter-out $(HOPPER_FOLDERS:=%),$(CUDA_HOST_SOURCES))
else
PROJECT_FLAGS += -DTFUSE_HOPPER
endif
$(call objects,$(HOPPER_KERNELS)): CUDA_CODE := -gencode arch=compute_90a,code=sm_90a -gencode arch=compute_90a,code=compute_90a

PROJECT_FLAGS += -DTFUSE_CUDA
LIBRARY_SOURCES += $(CUDA_KERNEL_SOURCES) $(CUDA_HOST_SOURCES)
LIBS := $(CUDA_LIBS) $(LIBS)

# Rewritten only when the flags differ, so that another CUDA_ARCH recompiles.
CUDA_SETTINGS := $(CUDA_CODE) $(CUDA_FLAGS) $(NVCCFLAGS)
$(BUILD)/cuda_flags: always
	@mkdir -p $(@D)
	@echo '$(CUDA_SETTINGS)' | cmp -s - $@ || echo '$(CUDA_SETTINGS)' > $@

$(BUILD)/%.cu.o: %.cu $(BUILD)/cuda_flags
	@mkdir -p $(@D)
	$(NVCC) -I. $(CUDA_CODE) $(CUDA_FLAGS) $(NVCCFLAGS) -MMD -MP -c $< -o $@

endif

# The tests' build, in which the GPU is the host: see mk/emulation.mk.
ifeq ($(CUDA),emulated)
PROJECT_FLAGS := -Itests/emulation $(PROJECT_FLAGS) -DTFUSE_CUDA -DTFUSE_HOPPER -DTFUSE_EMULATED
LIBRARY_SOURCES += $(filter-out $(TOOLKIT_FILES),$(CUDA_KERNEL_SOURCES)) $(CUDA_HOST_SOURCES) \
    $(filter-out tests/emulation/test_%,$(wildcard tests/emulation/*.cpp))
TEST_SOURCES += $(wildcard tests/emulation/test_*.c*)
LIBS += -lstdc++
endif
