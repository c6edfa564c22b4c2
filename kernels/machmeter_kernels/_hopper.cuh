// Hopper's instructions that CUDA C++ has no word for. Addresses in shared memory have 32 bits.

using u32 = unsigned;
using u64 = unsigned long long;

struct alignas(64) TensorMap {
  u64 opaque[16];
};

// The compiler knows that this picks one lane, and so keeps TMA's operands in uniform registers.
__device__ inline bool is_elected() {
  u32 elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, ~0; selp.u32 %0, 1, 0, p; }" : "=r"(elected));
  return elected;
}

__device__ inline void sync_cluster() {
  asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
}

// Two warpgroups meet at a numbered barrier, where only one of them waits. 0 is __syncthreads's.
__device__ inline void wait_for_warpgroup(int barrier) {
  asm volatile("bar.sync %0, 256;" ::"r"(barrier));
}

__device__ inline void signal_warpgroup(int barrier) {
  asm volatile("bar.arrive %0, 256;" ::"r"(barrier));
}

// The same place in the shared memory of another block of the cluster.
__device__ inline u32 in_block(u32 address, u32 rank) {
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
  return address;
}

// A barrier in the receiving block counts these bytes, which saves a fence over the whole GPU.
__device__ inline void send_four(u32 address, const float* values, u32 barrier) {
  asm volatile("st.async.shared::cluster.mbarrier::complete_tx::bytes.v4.f32"
               " [%0], {%1, %2, %3, %4}, [%5];"
               ::"r"(address), "f"(values[0]), "f"(values[1]), "f"(values[2]), "f"(values[3]),
               "r"(barrier) : "memory");
}

__device__ inline u32 bits_of(unsigned short value) { return value; }
__device__ inline u32 bits_of(float value) { return __float_as_uint(value); }

template <typename Element>
__device__ inline void store_if(bool is_wanted, Element* place, u32 bits) {
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %0, 0; @p st.global.b%3 [%1], %2; }"
               ::"r"(+is_wanted), "l"(place), "r"(bits), "n"(8 * sizeof(Element)) : "memory");
}

// A warp stores four 8x8 matrices of 16-bit elements. Each lane gives the address of one line.
template <bool TRANSPOSED>
__device__ inline void store_matrices(u32 address, u32 a, u32 b, u32 c, u32 d) {
#define STORE(HOW)                                                                 \
  asm volatile("stmatrix.sync.aligned.m8n8.x4" HOW ".shared.b16 [%0], {%1, %2, %3, %4};" \
               ::"r"(address), "r"(a), "r"(b), "r"(c), "r"(d) : "memory")
  if constexpr (TRANSPOSED) STORE(".trans");
  else STORE("");
}

// This kernel may start while the one before it ends, and must touch no memory until that is over.
__device__ inline void wait_for_previous_kernel() {
  asm volatile("griddepcontrol.wait;" ::: "memory");
}

__device__ inline void let_next_kernel_start() {
  asm volatile("griddepcontrol.launch_dependents;");
}

template <int COUNT>
__device__ inline void give_up_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(COUNT));
}

template <int COUNT>
__device__ inline void take_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(COUNT));
}

// A phase of a barrier ends when all have arrived, and all the bytes that they expect have come.
struct Barrier {
  u32 address;

  __device__ void create(int arrivals) const {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(address), "r"(arrivals) : "memory");
  }
  __device__ static void publish() {
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  }
  __device__ void arrive() const {
    asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(address) : "memory");
  }
  __device__ void arrive_in_block(u32 rank) const {
    asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(in_block(address, rank))
                 : "memory");
  }
  __device__ void arrive_and_expect(u32 bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(address), "r"(bytes)
                 : "memory");
  }
  __device__ void wait(u32 parity) const {
    asm volatile(
        "{ .reg .pred ended;"
        "  again: mbarrier.try_wait.parity.shared.b64 ended, [%0], %1;"
        "  @!ended bra again; }" ::"r"(address), "r"(parity)
        : "memory");
  }
};

__device__ inline void prefetch(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

__device__ inline void prefetch(const float* value) {
  asm volatile("prefetch.global.L1 [%0];" ::"l"(value));
}

// In a multicast, the box lands at the same place in each of the blocks whose bits are set.
// A cache hint, even evict_normal, would make tiles outside a cluster up to 60% slower.
template <bool MULTICAST>
__device__ inline void tma_load(const TensorMap& map, int x, int y, int z, u32 to, Barrier full,
                                unsigned short blocks) {
#define LOAD "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
#define BOX "r"(to), "l"(&map), "r"(x), "r"(y), "r"(z), "r"(full.address)
  if constexpr (!MULTICAST) {
    asm volatile(LOAD " [%0], [%1, {%2, %3, %4}], [%5];" ::BOX : "memory");
  } else {
    asm volatile(LOAD ".multicast::cluster [%0], [%1, {%2, %3, %4}], [%5], %6;" ::BOX, "h"(blocks)
                 : "memory");
  }
}

__device__ inline void show_writes_to_tma() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

__device__ inline void tma_store(const TensorMap& map, int x, int y, int z, u32 from) {
  asm volatile(
      "cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%0, {%1, %2, %3}], [%4];"
      "cp.async.bulk.commit_group;" ::"l"(&map), "r"(x), "r"(y), "r"(z), "r"(from)
      : "memory");
}

template <int PENDING>
__device__ inline void wait_until_tma_has_read() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(PENDING) : "memory");
}

// TMA and the tensor cores both permute the 16-byte runs of a line, to spread them over the banks.
template <int LINE_BYTES>
__device__ inline u32 swizzled(u32 offset) {
  return offset ^ (offset >> 3 & (LINE_BYTES - 16));
}

// Tells a wgmma where an operand lies. The fields are those of the PTX ISA's matrix descriptor.
template <int LINE_BYTES>
__device__ inline u64 matrix_descriptor(u32 address, u64 panel_bytes) {
  constexpr u64 swizzle = LINE_BYTES == 128 ? 1 : LINE_BYTES == 64 ? 2 : 3;
  constexpr u64 eight_lines = 8 * LINE_BYTES;
  return (address & 0x3FFFF) >> 4 | panel_bytes >> 4 << 16 | eight_lines >> 4 << 32 | swizzle << 62;
}

__device__ inline void begin_wgmmas() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

__device__ inline void commit_wgmmas() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

template <int PENDING>
__device__ inline void wait_for_wgmmas() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}

// Keeps the compiler from moving a use of these registers across a wait.
template <int COUNT>
__device__ inline void pin(float (&sums)[COUNT]) {
#pragma unroll
  for (int i = 0; i < COUNT; ++i) asm volatile("" : "+f"(sums[i])::"memory");
}

template <int COUNT>
__device__ inline void pin(u32 (&values)[COUNT]) {
#pragma unroll
  for (int i = 0; i < COUNT; ++i) asm volatile("" : "+r"(values[i])::"memory");
}
