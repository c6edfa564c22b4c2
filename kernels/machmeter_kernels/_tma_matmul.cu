// A persistent, warp-specialised matmul. _tma_source.py defines the constants, Out and wgmma().
//
// One thread has TMA fill a ring of stages. The other warpgroups multiply from it, each 64 rows or
// a multiple of that. Every warp stores its own 16 rows, without waiting for the others.

constexpr int STEP_BYTES = 128, STEP = STEP_BYTES / ITEM_BYTES;  // along k, in each stage
constexpr int SLICES = 4;                                        // wgmmas in a step
constexpr int ROW_BLOCKS = TILE_M / WARPGROUPS / 64;
constexpr int WARPS = 4 * WARPGROUPS, THREADS = 32 * WARPS + 128;
// Blocks of a cluster lie side by side and share their loads, or else they split k between them.
constexpr int SIDE_BY_SIDE = CLUSTER_M * CLUSTER_N, CLUSTER = SIDE_BY_SIDE * CLUSTER_K;
static_assert(SIDE_BY_SIDE == 1 || CLUSTER_K == 1);

constexpr int A_BYTES = TILE_M * STEP_BYTES, STAGE_BYTES = A_BYTES + TILE_N * STEP_BYTES;
constexpr int CHUNK_BYTES = 16 * CHUNK * sizeof(Out);
constexpr int CHUNKS_AT = STAGES * STAGE_BYTES;
constexpr int BARRIERS_AT = CHUNKS_AT + WARPS * CHUNK_BUFFERS * CHUNK_BYTES;

extern __shared__ __align__(1024) char shared[];

__device__ inline u32 shared_address(u32 offset) {
  return u32(__cvta_generic_to_shared(shared)) + offset;
}

__device__ inline u32 rank_m() { return blockIdx.x % CLUSTER_M; }
__device__ inline u32 rank_n() { return blockIdx.x / CLUSTER_M % CLUSTER_N; }
__device__ inline u32 rank_k() { return blockIdx.x / SIDE_BY_SIDE % CLUSTER_K; }

// A true division would leave the tensor cores idle for hundreds of cycles between two tiles.
struct Divisor {
  u32 value, multiplier, shift;

  // Returns the quotient, and leaves the remainder.
  __device__ u32 divide(u32& number) const {
    const u32 quotient = u64(number) * multiplier >> shift;
    number -= quotient * value;
    return quotient;
  }
};

// A layer is one matrix of a batch, or one split along k. Tiles are counted in whole clusters.
struct Sizes {
  int m, n, last_top, last_left, steps, is_split;
  u32 tiles, whole_bands;
  Divisor tiles_in_layer, tiles_in_band, band_rows, last_band_rows;
};

struct Strides {
  long long layer, row, column, row_scale, column_scale;
};

struct Tile {
  int top, left, layer, batch, first_step;
  int own_top, own_left;  // what lies before these is another tile's to store

  // Tiles go in bands of rows, so that those in flight share their operands through L2.
  __device__ Tile(const Sizes& sizes, u32 index) {
    layer = sizes.tiles_in_layer.divide(index);
    const u32 band = sizes.tiles_in_band.divide(index);
    const Divisor rows = band < sizes.whole_bands ? sizes.band_rows : sizes.last_band_rows;
    own_left = (rows.divide(index) * CLUSTER_N + rank_n()) * TILE_N;
    own_top = ((band * sizes.band_rows.value + index) * CLUSTER_M + rank_m()) * TILE_M;
    // TMA is slow to fill an edge with zeros, so a last tile moves back where it may.
    top = min(own_top, sizes.last_top), left = min(own_left, sizes.last_left);
    batch = sizes.is_split ? 0 : layer;
    first_step = ((sizes.is_split ? layer : 0) * CLUSTER_K + rank_k()) * sizes.steps;
  }
};

struct Ring {
  u32 stage = 0, parity = 0;

  __device__ u32 address() const { return shared_address(stage * STAGE_BYTES); }
  __device__ Barrier full() const { return {shared_address(BARRIERS_AT + 16 * stage)}; }
  __device__ Barrier empty() const { return {full().address + 8}; }
  __device__ void advance(u32 steps = 1) {
    if ((stage += steps) >= STAGES) stage -= STAGES, parity ^= 1;
  }
  // The blocks beside this one also write to its stages, so they are told too.
  __device__ void release() const {
    if (const u32 lane = threadIdx.x % 32; lane < SIDE_BY_SIDE) {
      if constexpr (SIDE_BY_SIDE == 1) return empty().arrive();
      empty().arrive_in_block(lane);
    }
  }
};

// One step of an operand lies in panels of lines. A line runs along k, or else along m or n.
// The blocks that share it are APART in rank.
template <int SIDE, bool BY_K, int LINE_BYTES, int SHARERS, int APART>
struct Operand {
  static constexpr int LINES = BY_K ? SIDE : STEP, PANEL_BYTES = LINES * LINE_BYTES;

  // Each of the blocks that share it fetches some of the lines, for them all.
  __device__ static void fetch(const TensorMap& map, int first, int depth, int batch, u32 to,
                               Barrier full) {
    constexpr u32 EACH = ((1 << SHARERS * APART) - 1) / ((1 << APART) - 1);
    const u32 rank = blockIdx.x % CLUSTER, own = rank / APART % SHARERS;
    const u32 blocks = EACH << (rank - own * APART), line = own * (LINES / SHARERS);
#pragma unroll
    for (int panel = 0; panel < SIDE * STEP_BYTES / PANEL_BYTES; ++panel) {
      const int x = BY_K ? depth : first + panel * LINE_BYTES / ITEM_BYTES;
      const int y = line + (BY_K ? first : depth);
      const u32 place = to + panel * PANEL_BYTES + line * LINE_BYTES;
      tma_load<(SHARERS > 1)>(map, x, y, batch, place, full, blocks);
    }
  }
  __device__ static u64 describe(u32 address, int slice) {
    const u32 offset = slice * (BY_K ? STEP_BYTES : PANEL_BYTES) / SLICES;
    return matrix_descriptor<LINE_BYTES>(address, BY_K ? 16 : PANEL_BYTES) + offset / 16;
  }
};
using A = Operand<TILE_M, A_BY_K, A_LINE_BYTES, CLUSTER_N, CLUSTER_M>;
using B = Operand<TILE_N, B_BY_K, B_LINE_BYTES, CLUSTER_M, 1>;

// Where several threads fetch, they take the steps in turn. This one begins with `step`.
__device__ inline void fetch_tiles(const TensorMap& a, const TensorMap& b, const Sizes& sizes,
                                   int step) {
  static_assert(FETCHERS <= STAGES);  // or a wait could mistake an earlier phase for its own
  Ring ring{u32(step)};
  for (u32 index = blockIdx.x / CLUSTER; index < sizes.tiles; index += gridDim.x / CLUSTER) {
    const Tile tile(sizes, index);
#pragma unroll 1
    for (; step < sizes.steps; step += FETCHERS, ring.advance(FETCHERS)) {
      const int depth = (tile.first_step + step) * STEP;
      ring.empty().wait(ring.parity ^ 1);
      ring.full().arrive_and_expect(STAGE_BYTES);
      A::fetch(a, tile.top, depth, tile.batch, ring.address(), ring.full());
      B::fetch(b, tile.left, depth, tile.batch, ring.address() + A_BYTES, ring.full());
    }
    step -= sizes.steps;
  }
  if constexpr (SIDE_BY_SIDE > 1) {  // a block must not end while another may still arrive here
#pragma unroll 1
    for (; step < STAGES; step += FETCHERS, ring.advance(FETCHERS)) {
      ring.empty().wait(ring.parity ^ 1);
    }
  }
}

using Sums = float[TILE_N / 2];  // a thread's share of 64 rows

__device__ inline void multiply_step(Sums& sums, const Ring& ring, int row, bool adds) {
  const u32 a = ring.address() + row * STEP_BYTES, b = ring.address() + A_BYTES;
#pragma unroll
  for (int slice = 0; slice < SLICES; ++slice) {
    wgmma(sums, A::describe(a, slice), B::describe(b, slice), adds || slice > 0);
  }
}

// In a single wave, no later tile hides the stores. So the warpgroups take their last steps in
// turn, and the first stores while the others multiply. A turn is a step shorter than the ring, as
// a waiting warpgroup still holds one stage.
struct Turn {
  static constexpr bool PAYS = WARPGROUPS > 1 && TILE_M * TILE_N >= 128 * 192 && CLUSTER_K == 1;
  int warpgroup, first_step = -1, last_step = -1;

  __device__ Turn(const Sizes& sizes, int warp) : warpgroup(warp / 4) {
    if (sizes.tiles * CLUSTER > gridDim.x || sizes.steps <= STAGES) return;
    if (warpgroup > 0) first_step = sizes.steps - (STAGES - 1);
    if (warpgroup < WARPGROUPS - 1) last_step = sizes.steps - 1;
  }
  __device__ void await(int step) const {
    if (PAYS && step == first_step) wait_for_warpgroup(warpgroup);
  }
  __device__ void pass(int step) const {
    if (PAYS && step == last_step) signal_warpgroup(warpgroup + 1);
  }
};

__device__ inline void finish(Sums (&sums)[ROW_BLOCKS], const Ring& last) {
  wait_for_wgmmas<0>();
#pragma unroll
  for (auto& block : sums) pin(block);
  last.release();
}

// Each step's wgmmas are queued before those of the last have ended.
__device__ inline void sum(Sums (&sums)[ROW_BLOCKS], Ring& ring, int row, int steps, Turn turn) {
  Ring last = ring;
#pragma unroll 1
  for (int step = 0; step < steps; ++step, last = ring, ring.advance()) {
    turn.await(step);
    ring.full().wait(ring.parity);
    begin_wgmmas();
#pragma unroll
    for (int i = 0; i < ROW_BLOCKS; ++i) multiply_step(sums[i], ring, row + 64 * i, step > 0);
    commit_wgmmas();
    turn.pass(step);
    wait_for_wgmmas<1>();
    if (step > 0) last.release();
  }
  finish(sums, last);
}

// TF32 tensor cores read shared memory only along k, so an A that runs along m goes by registers.
// A thread takes two rows, eight apart, at two depths, four apart. Odd lanes load the deeper ones
// first, or they would be in their neighbours' banks.
struct Fragment {
  u32 values[4];

  __device__ void load(const Ring& ring, int row, int slice) {
    const int lane = threadIdx.x % 32;
    row += threadIdx.x / 32 % 4 * 16 + lane / 4;
    const char* panel = shared + ring.stage * STAGE_BYTES + row / 32 * A::PANEL_BYTES;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int depth = lane % 4 + 4 * ((i / 2 + lane) % 2);
      const u32 offset = swizzled<128>(depth * 128 + (row % 32 + i % 2 * 8) * 4);
      values[i] = *reinterpret_cast<const u32*>(panel + slice * A::PANEL_BYTES / SLICES + offset);
    }
  }
  __device__ Fragment in_order() const {
    Fragment ordered;
#pragma unroll
    for (int i = 0; i < 4; ++i) ordered.values[i] = threadIdx.x % 2 ? values[i ^ 2] : values[i];
    pin(ordered.values);
    return ordered;
  }
};

// A slice's registers are used again a step later, and only two slices are ever left running.
__device__ inline void sum_by_registers(Sums (&sums)[ROW_BLOCKS], Ring& ring, int row, int steps,
                                        Turn turn) {
  Ring last = ring;
#pragma unroll 1
  for (int step = 0; step < steps; ++step, last = ring, ring.advance()) {
    turn.await(step);
    ring.full().wait(ring.parity);
    Fragment next[ROW_BLOCKS], a[ROW_BLOCKS];
#pragma unroll
    for (int i = 0; i < ROW_BLOCKS; ++i) next[i].load(ring, row + 64 * i, 0);
#pragma unroll
    for (int slice = 0; slice < SLICES; ++slice) {
#pragma unroll
      for (int i = 0; i < ROW_BLOCKS; ++i) {
        a[i] = next[i].in_order();
        if (slice + 1 < SLICES) next[i].load(ring, row + 64 * i, slice + 1);
      }
      const u64 b = B::describe(ring.address() + A_BYTES, slice);
      begin_wgmmas();
#pragma unroll
      for (int i = 0; i < ROW_BLOCKS; ++i) wgmma(sums[i], a[i].values, b, step > 0 || slice > 0);
      commit_wgmmas();
      if (slice == SLICES - 1) turn.pass(step);
      wait_for_wgmmas<2>();
      if (slice == 1 && step > 0) last.release();
    }
  }
  finish(sums, last);
}

// The tensor cores keep 13 bits of a float8 sum, so each step's is added to a float32 one.
// While one warpgroup adds, another multiplies.
__device__ inline void sum_float8(Sums (&sums)[ROW_BLOCKS], Ring& ring, int row, int steps) {
  Sums narrow;
#pragma unroll
  for (int i = 0; i < ROW_BLOCKS * TILE_N / 2; ++i) sums[i / (TILE_N / 2)][i % (TILE_N / 2)] = 0;
#pragma unroll 1
  for (int step = 0; step < steps; ++step, ring.advance()) {
    ring.full().wait(ring.parity);
#pragma unroll
    for (int i = 0; i < ROW_BLOCKS; ++i) {
      pin(narrow);
      begin_wgmmas();
      multiply_step(narrow, ring, row + 64 * i, false);
      commit_wgmmas();
      wait_for_wgmmas<0>();
      pin(narrow);
      if (i == ROW_BLOCKS - 1) ring.release();
#pragma unroll
      for (int j = 0; j < TILE_N / 2; ++j) sums[i][j] += narrow[j];
    }
  }
}

// A narrow tile's step is mostly latency, so each is added while the next is multiplied.
__device__ inline void sum_narrow_float8(Sums& sums, Ring& ring, int row, int steps) {
  Sums even, odd;
  Ring oldest = ring;
  const auto start = [&](Sums& narrow) {
    ring.full().wait(ring.parity);
    pin(narrow);
    begin_wgmmas();
    multiply_step(narrow, ring, row, false);
    commit_wgmmas();
    ring.advance();
  };
  const auto add = [&](Sums& narrow) {
    pin(narrow);
    oldest.release(), oldest.advance();
#pragma unroll
    for (int j = 0; j < TILE_N / 2; ++j) sums[j] += narrow[j];
  };
#pragma unroll
  for (float& each : sums) each = 0;
#pragma unroll 1
  for (; steps >= 4; steps -= 4) {
    start(even);
    start(odd), wait_for_wgmmas<1>(), add(even);
    start(even), wait_for_wgmmas<1>(), add(odd);
    start(odd), wait_for_wgmmas<1>(), add(even);
    wait_for_wgmmas<0>(), add(odd);
  }
#pragma unroll 1
  for (; steps > 0; --steps) start(even), wait_for_wgmmas<0>(), add(even);
}

// Blocks that split k deal their warps' rows out among them, and each adds up those that it gets.
// The others' sums arrive in its ring, which is idle by then, as such a block has only one tile.
struct Exchange {
  static constexpr int IN_BLOCK = TILE_N / 8, FOURS = ROW_BLOCKS * IN_BLOCK;
  static constexpr int OTHERS = CLUSTER_K - 1, SENT_BYTES = 32 * FOURS * sizeof(float4);
  static_assert(WARPS % CLUSTER_K == 0);

  __device__ static Barrier arrived() { return {shared_address(BARRIERS_AT + 16 * STAGES)}; }
  __device__ static void expect() {
    arrived().create(1);
    arrived().arrive_and_expect(WARPS / CLUSTER_K * OTHERS * SENT_BYTES);
  }
  __device__ static u32 offset(int warp, int other, int four) {
    return (warp / CLUSTER_K * OTHERS + other) * SENT_BYTES + 16 * (32 * four + threadIdx.x % 32);
  }

  // Returns whether this block has the warp's whole sums.
  __device__ static bool add(Sums (&sums)[ROW_BLOCKS], int warp) {
    const u32 owner = warp % CLUSTER_K;
    sync_cluster();
    if (rank_k() != owner) {
      const u32 to = shared_address(offset(warp, rank_k() - (rank_k() > owner), 0));
#pragma unroll
      for (int i = 0; i < FOURS; ++i) {
        send_four(in_block(to, owner) + 16 * 32 * i, &sums[i / IN_BLOCK][i % IN_BLOCK * 4],
                  in_block(arrived().address, owner));
      }
      return false;
    }
    arrived().wait(0);
#pragma unroll 1
    for (int other = 0; other < OTHERS; ++other) {
#pragma unroll
      for (int i = 0; i < FOURS; ++i) {
        const float4 theirs = *reinterpret_cast<float4*>(shared + offset(warp, other, i));
        float* own = &sums[i / IN_BLOCK][i % IN_BLOCK * 4];
        own[0] += theirs.x, own[1] += theirs.y, own[2] += theirs.z, own[3] += theirs.w;
      }
    }
    return true;
  }
};

// Where a thread's sum belongs, in its warp's 16 rows.
__device__ inline int row_of(int sum) { return threadIdx.x % 32 / 4 + sum / 2 % 2 * 8; }
__device__ inline int column_of(int sum) { return sum / 4 * 8 + threadIdx.x % 4 * 2 + sum % 2; }

struct Scales {
  const float *by_row, *by_column;
  const Sizes& sizes;
  const Strides& strides;

  __device__ const float* of_row(int i) const {
    return by_row + min(i, sizes.m - 1) * strides.row_scale;
  }
  __device__ const float* of_column(int j) const {
    return by_column + min(j, sizes.n - 1) * strides.column_scale;
  }
  // Otherwise the tensor cores would be idle while these came from memory.
  __device__ void fetch_early(const Tile& tile) const {
    prefetch(of_row(tile.top + 2 * threadIdx.x % TILE_M));
    prefetch(of_column(tile.left + 2 * threadIdx.x % TILE_N));
  }
  __device__ void apply(Sums (&sums)[ROW_BLOCKS], int top, int left) const {
    // With one scale for all columns, the compiler leaves a single load.
    if (strides.column_scale == 0) return apply(sums, top, [&](int) { return by_column; });
    apply(sums, top, [&](int j) { return of_column(left + column_of(j)); });
  }
  template <typename Place>
  __device__ void apply(Sums (&sums)[ROW_BLOCKS], int top, Place of_sum) const {
#pragma unroll
    for (int j = 0; j < TILE_N / 2; ++j) {
      const float column = __ldg(of_sum(j));
#pragma unroll
      for (int i = 0; i < ROW_BLOCKS; ++i) {
        sums[i][j] = sums[i][j] * __ldg(of_row(top + 64 * i + row_of(j))) * column;
      }
    }
  }
};

struct Output {
  const TensorMap& map;
  Out* address;
  const Sizes& sizes;
  const Strides& strides;
  int warp;
  u32 stored = 0;

  static constexpr int LINE = OUT_BY_ROWS ? CHUNK : 16;

  __device__ static u32 offset(int row, int column) {
    const u32 element = OUT_BY_ROWS ? row * LINE + column : column * LINE + row;
    return swizzled<LINE * sizeof(Out)>(element * sizeof(Out));
  }
  __device__ static Out* place(u32 buffer, int row, int column) {
    return reinterpret_cast<Out*>(shared + buffer + offset(row, column));
  }

  // Puts a warp's sums for one chunk in shared memory.
  __device__ static void fill(u32 buffer, const float* sums) {
#pragma unroll
    for (int i = 0; i < CHUNK / 2; i += sizeof(Out) == 2 ? 8 : 2) {
      if constexpr (sizeof(Out) == 2) {
        const int line = threadIdx.x % 8, matrix = threadIdx.x % 32 / 8;
        const int row = matrix % 2 * 8 + (OUT_BY_ROWS ? line : 0);
        const int column = 2 * i + matrix / 2 * 8 + (OUT_BY_ROWS ? 0 : line);
        store_matrices<!OUT_BY_ROWS>(shared_address(buffer + offset(row, column)),
                                     rounded(sums + i), rounded(sums + i + 2),
                                     rounded(sums + i + 4), rounded(sums + i + 6));
      } else if constexpr (OUT_BY_ROWS) {
        *reinterpret_cast<float2*>(place(buffer, row_of(i), column_of(i))) = {sums[i], sums[i + 1]};
      } else {
        *place(buffer, row_of(i), column_of(i)) = sums[i];
        *place(buffer, row_of(i), column_of(i + 1)) = sums[i + 1];
      }
    }
  }

  // Chunks of columns pass through shared memory, so that they leave as whole lines.
  __device__ void store(const Sums& sums, const Tile& tile, int first_row) {
    const int top = tile.top + first_row, layer = tile.layer;
    if (top + 16 <= tile.own_top || top >= sizes.m) return;
#pragma unroll
    for (int chunk = 0; chunk < TILE_N / CHUNK; ++chunk) {
      const int left = tile.left + chunk * CHUNK;
      if (left + CHUNK <= tile.own_left) continue;
      const u32 slot = warp * CHUNK_BUFFERS + stored++ % CHUNK_BUFFERS;
      const u32 buffer = CHUNKS_AT + slot * CHUNK_BYTES;
      if (TMA_STORES && is_elected()) wait_until_tma_has_read<CHUNK_BUFFERS - 1>();
      __syncwarp();
      fill(buffer, sums + chunk * CHUNK / 2);
      if (TMA_STORES) show_writes_to_tma();
      __syncwarp();
      if constexpr (!TMA_STORES) {
        store_singly(buffer, top, left, layer);
      } else if (is_elected()) {
        const int x = OUT_BY_ROWS ? left : top, y = OUT_BY_ROWS ? top : left;
        tma_store(map, x, y, layer, shared_address(buffer));
      }
    }
  }

  // For an output whose lines TMA cannot address. Neighbouring lanes go along a line.
  __device__ void store_singly(u32 buffer, int top, int left, int layer) const {
    constexpr int ALONG = LINE < 32 ? LINE : 32, LINES = 16 * CHUNK / LINE;
    const int lane = threadIdx.x % 32;
    const long long step = OUT_BY_ROWS ? strides.column : strides.row;
    const long long pitch = OUT_BY_ROWS ? strides.row : strides.column;
    const int rows = sizes.m - top, columns = sizes.n - left;
    const int lines = OUT_BY_ROWS ? rows : columns, length = OUT_BY_ROWS ? columns : rows;
    Out* to = address + layer * strides.layer + top * strides.row + left * strides.column +
              lane / ALONG * pitch + lane % ALONG * step;
    // Left to the compiler, each store would wait for its own load, behind a branch.
    constexpr int TOGETHER = 8, IN_LINE = LINE / ALONG, BATCH = TOGETHER * 32 / LINE;
#pragma unroll 1
    for (int first = lane / ALONG; first < LINES; first += BATCH, to += BATCH * pitch) {
      u32 values[TOGETHER];
#pragma unroll
      for (int i = 0; i < TOGETHER; ++i) {
        const int line = first + i / IN_LINE * 32 / ALONG, at = i % IN_LINE * ALONG + lane % ALONG;
        values[i] = bits_of(OUT_BY_ROWS ? *place(buffer, line, at) : *place(buffer, at, line));
      }
      pin(values);
#pragma unroll
      for (int i = 0; i < TOGETHER; ++i) {
        const int down = i / IN_LINE * 32 / ALONG, ahead = i % IN_LINE * ALONG;
        const bool is_inside = first + down < lines && ahead + lane % ALONG < length;
        store_if(is_inside, to + down * pitch + ahead * step, values[i]);
      }
    }
  }
};

__device__ inline void multiply_tiles(const Sizes& sizes, const Scales& scales, Output out) {
  const int row = out.warp / 4 * ROW_BLOCKS * 64, warp_row = row + out.warp % 4 * 16;
  const Turn turn(sizes, out.warp);
  Ring ring;
  for (u32 index = blockIdx.x / CLUSTER; index < sizes.tiles; index += gridDim.x / CLUSTER) {
    const Tile tile(sizes, index);
    if constexpr (SCALED) scales.fetch_early(tile);
    Sums sums[ROW_BLOCKS];
    const int steps = sizes.steps;
    __builtin_assume(steps > 0);
    if constexpr (ITEM_BYTES == 4 && !A_BY_K) sum_by_registers(sums, ring, row, steps, turn);
    else if constexpr (ITEM_BYTES > 1) sum(sums, ring, row, steps, turn);
    else if constexpr (ROW_BLOCKS > 1 || TILE_N > 64) sum_float8(sums, ring, row, steps);
    else sum_narrow_float8(sums[0], ring, row, steps);
    if (sizes.is_split) let_next_kernel_start();
    // A cluster's barrier empties L1, so the scales are read before it.
    if constexpr (SCALED) scales.apply(sums, tile.top + warp_row, tile.left);
    if (CLUSTER_K > 1 && !Exchange::add(sums, out.warp)) return;
#pragma unroll
    for (int i = 0; i < ROW_BLOCKS; ++i) out.store(sums[i], tile, warp_row + 64 * i);
  }
  if (TMA_STORES && is_elected()) wait_until_tma_has_read<0>();
}

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT) CLUSTER_DIMS
    tma_matmul(const __grid_constant__ TensorMap a, const __grid_constant__ TensorMap b,
               const __grid_constant__ TensorMap out_map, Out* out, const float* by_row,
               const float* by_column, const __grid_constant__ Sizes sizes,
               const __grid_constant__ Strides strides) {
  const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0);
  if (warp == WARPS && is_elected()) {
    prefetch(a), prefetch(b);
    if (TMA_STORES) prefetch(out_map);
  } else if (warp < WARPS && is_elected()) {
#pragma unroll
    for (int first = 0; first < STAGES; first += WARPS) {
      const Ring ring{u32(first + warp)};
      if (ring.stage < STAGES) ring.full().create(1), ring.empty().create(WARPS * SIDE_BY_SIDE);
    }
    if (CLUSTER_K > 1 && warp == 0) Exchange::expect();
    Barrier::publish();
  }
  SIDE_BY_SIDE == 1 ? __syncthreads() : sync_cluster();
  wait_for_previous_kernel();
  // Started now, split-K's reduction would crowd onto the few idle SMs.
  if (!sizes.is_split) let_next_kernel_start();

  constexpr bool TRADES_REGISTERS = WARPGROUPS * RESIDENT > 1;
  constexpr int POOL = 65536 / RESIDENT / THREADS / 8 * 8 * (WARPGROUPS + 1), FOR_FETCHING = 40;
  if (warp >= WARPS) {
    if constexpr (TRADES_REGISTERS) give_up_registers<FOR_FETCHING>();
    if (warp < WARPS + FETCHERS && is_elected()) fetch_tiles(a, b, sizes, warp - WARPS);
    if constexpr (CLUSTER_K > 1) __syncwarp(), sync_cluster();
  } else {
    if constexpr (TRADES_REGISTERS) take_registers<(POOL - FOR_FETCHING) / WARPGROUPS / 8 * 8>();
    multiply_tiles(sizes, {by_row, by_column, sizes, strides},
                   {out_map, out, sizes, strides, warp});
  }
}
