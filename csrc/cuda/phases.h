// One step on a GPU: five phases, each a function of one pixel that may run in any order.
//
// Targets gather, and each recomputes the Z of its own edges, so noise is read and written once.
// Nothing here needs a CUDA header or a barrier, so the tests run the same code on the host.
#pragma once

#include "cuda/graph.h"

namespace flowwarp::cuda {

constexpr int32_t kGroupsPerThread = 4;

// What one thread works on: a batch item, and a block of its channels.
struct Frame {
  Batch batch;
  Tensors io;
  Graph graph;
  Stream stream;
  int32_t first_group, end_group;  // group 0 brings density and offset with it

  FLOWWARP_HD Destination follow_from(int32_t pixel, float dx, float dy) const {
    return follow(dx, dy, pixel % batch.width, pixel / batch.width, batch.width, batch.height);
  }

  FLOWWARP_HD int32_t edges_of(int32_t source) const {
    return graph.pulls.count[source] + (graph.target[source] != kNowhere);
  }

  FLOWWARP_HD Edge edge_of(int32_t source) const {
    return edge_from(io.density[source], degree_of(edges_of(source)));
  }

  // The sums of the crowd that a source lands in, or null.
  FLOWWARP_HD int64_t* crowd_joined_by(int32_t source) const {
    if (*graph.arrivals.crowds == 0) return nullptr;
    const int32_t target = graph.target[source];
    if (target == kNowhere || !graph.arrivals.is_crowd(target)) return nullptr;
    return graph.arrivals.sums_of(target);
  }

  // Calls visit(c, channel) for each channel of a group. Unrolled, so that Quads stay in registers.
  template <class Visit>
  FLOWWARP_HD void each_channel(int32_t group, Visit visit) const {
    FLOWWARP_UNROLL
    for (int c = 0; c < kGroup; ++c) {
      if (c < batch.channels_in(group)) visit(c, kGroup * group + c);
    }
  }

  // The share of the edge from `source` whose Z is counted by (kind, pixel).
  FLOWWARP_HD Quad share(int32_t group, int32_t source, Draw kind, int32_t pixel) const {
    Quad q = {};
    each_channel(group, [&](int c, int32_t channel) {
      q.v[c] = io.noise[channel * batch.pixels() + source];
    });
    const int32_t edges = edges_of(source);
    if (edges == 1) return q;
    Quad s = {};
    if (graph.pulls.is_crowd(source)) {
      const int64_t* sums = graph.pulls.sums_of(source) + kChannel0;
      each_channel(group, [&](int c, int32_t channel) { s.v[c] = from_fixed(sums[channel]); });
    } else {
      s = graph.sum_of_z[group * batch.pixels() + source];
    }
    const Degree d = degree_of(edges);
    const Quad z = normals(stream, kind, group, pixel);
    each_channel(group, [&](int c, int32_t) {
      q.v[c] = less_mean(scaled_source(q.v[c], d.inverse_root), s.v[c], d.inverse) + z.v[c];
    });
    return q;
  }

  FLOWWARP_HD void store_noise(int32_t group, int32_t target, float scale, Quad noise) const {
    each_channel(group, [&](int c, int32_t channel) {
      io.next_noise[channel * batch.pixels() + target] = scale * noise.v[c];
    });
  }

  template <class Real>
  FLOWWARP_HD void store_state(int32_t target, float density, Real rests_x, Real rests_y) const {
    if (first_group != 0) return;
    io.next_density[target] = merged_density(density);
    io.next_offset[target] = carry(rests_x, graph.arrivals.count[target]);
    io.next_offset[batch.pixels() + target] = carry(rests_y, graph.arrivals.count[target]);
  }
};

struct Land {
  static constexpr bool kByChannel = false;

  FLOWWARP_HD static void run(const Frame& f, int32_t source) {
    const Destination to = f.follow_from(source, f.io.landing_flow(source),
                                         f.io.landing_flow(f.batch.pixels() + source));
    f.graph.target[source] = to.pixel;
    f.graph.rests[source] = to.rest_x | to.rest_y << 8;
    if (to.pixel != kNowhere) f.graph.arrivals.add(to.pixel, source);
  }
};

struct Pull {
  static constexpr bool kByChannel = false;

  FLOWWARP_HD static void run(const Frame& f, int32_t target) {
    if (f.graph.arrivals.count[target] > 0) return;
    const float *flow = f.io.pull_flow() + target, sign = f.io.pull_sign();
    const int32_t source =
        f.follow_from(target, sign * flow[0], sign * flow[f.batch.pixels()]).pixel;
    f.graph.pulled_from[target] = source;
    if (source != kNowhere) f.graph.pulls.add(source, target);
  }
};

// Finds S for every source that splits, and the greatest weight in every crowded target.
struct Split {
  static constexpr bool kByChannel = true;

  FLOWWARP_HD static void run(const Frame& f, int32_t pixel) {
    const Lists& pulls = f.graph.pulls;
    if (pulls.is_crowd(pixel)) {
      if (f.graph.target[pixel] != kNowhere) add_to_crowd(f, pixel, kLandedEdge, pixel);
    } else if (pulls.count[pixel] > 0) {
      sum_listed(f, pixel);
    }
    if (*pulls.crowds > 0 && f.graph.arrivals.count[pixel] == 0) {
      const int32_t source = f.graph.pulled_from[pixel];
      if (source != kNowhere && pulls.is_crowd(source)) add_to_crowd(f, source, kPulledEdge, pixel);
    }
    if (int64_t* sums = f.first_group == 0 ? f.crowd_joined_by(pixel) : nullptr) {
      atomic_max(sums + kMostWeight, int64_t{same_bits<int32_t>(f.edge_of(pixel).weight)});
    }
  }

 private:
  FLOWWARP_HD static void sum_listed(const Frame& f, int32_t source) {
    for (int32_t group = f.first_group; group < f.end_group; ++group) {
      Quad s = {};
      if (f.graph.target[source] != kNowhere) s = normals(f.stream, kLandedEdge, group, source);
      f.graph.pulls.in_order(source, [&](int32_t hole) {
        const Quad z = normals(f.stream, kPulledEdge, group, hole);
        f.each_channel(group, [&](int c, int32_t) { s.v[c] += z.v[c]; });
      });
      f.graph.sum_of_z[group * f.batch.pixels() + source] = s;
    }
  }

  FLOWWARP_HD static void add_to_crowd(const Frame& f, int32_t source, Draw kind, int32_t pixel) {
    int64_t* sums = f.graph.pulls.sums_of(source) + kChannel0;
    for (int32_t group = f.first_group; group < f.end_group; ++group) {
      const Quad z = normals(f.stream, kind, group, pixel);
      f.each_channel(group,
                     [&](int c, int32_t channel) { atomic_add(sums + channel, to_fixed(z.v[c])); });
    }
  }
};

// Weights span 2^83, so a crowd sums them as fractions of its greatest.
FLOWWARP_HD float most_weight(const int64_t* sums) {
  return same_bits<float>(static_cast<int32_t>(sums[kMostWeight]));
}

// Sums the edges into every crowded target. With none, each thread ends after one cached load.
struct JoinCrowds {
  static constexpr bool kByChannel = true;

  FLOWWARP_HD static void run(const Frame& f, int32_t source) {
    int64_t* sums = f.crowd_joined_by(source);
    if (!sums) return;
    const Edge edge = f.edge_of(source);
    const float weight = edge.weight / most_weight(sums);
    if (f.first_group == 0) {
      atomic_add(sums + kDensity, to_fixed(edge.density / most_weight(sums)));
      atomic_add(sums + kVariance, to_fixed(weight * weight));
      atomic_add(sums + kRestsX, int64_t{f.graph.rests[source] & 255});
      atomic_add(sums + kRestsY, int64_t{f.graph.rests[source] >> 8});
    }
    for (int32_t group = f.first_group; group < f.end_group; ++group) {
      const Quad share = f.share(group, source, kLandedEdge, source);
      f.each_channel(group, [&](int c, int32_t channel) {
        const float term = weight * share.v[c];
        if (fits_fixed(term)) {
          atomic_add(sums + kChannel0 + channel, to_fixed(term));
        } else {
          atomic_max(sums + kSpoiled, 1);  // fixed point has no NaN of its own
        }
      });
    }
  }
};

struct Merge {
  static constexpr bool kByChannel = true;

  FLOWWARP_HD static void run(const Frame& f, int32_t target) {
    const int32_t arrivals = f.graph.arrivals.count[target];
    if (arrivals > kMostListed) return from_crowd(f, target);
    if (arrivals > 1) return from_several(f, target);
    const int32_t source = arrivals ? f.graph.arrivals.first[target] : f.graph.pulled_from[target];
    if (source == kNowhere) return anew(f, target);

    const int32_t rests = f.graph.rests[source];  // carry() ignores them for a hole
    f.store_state(target, f.edge_of(source).density, static_cast<float>(rests & 255),
                  static_cast<float>(rests >> 8));
    const Draw kind = arrivals ? kLandedEdge : kPulledEdge;
    for (int32_t group = f.first_group; group < f.end_group; ++group) {
      f.store_noise(group, target, 1.0f, f.share(group, source, kind, arrivals ? source : target));
    }
  }

 private:
  FLOWWARP_HD static void anew(const Frame& f, int32_t target) {
    f.store_state(target, 0.0f, 0.0f, 0.0f);
    for (int32_t group = f.first_group; group < f.end_group; ++group) {
      f.store_noise(group, target, 1.0f, normals(f.stream, kNewPixel, group, target));
    }
  }

  FLOWWARP_HD static void from_several(const Frame& f, int32_t target) {
    float density = 0, variance = 0, rests_x = 0, rests_y = 0;
    f.graph.arrivals.in_order(target, [&](int32_t source) {
      const Edge edge = f.edge_of(source);
      density += edge.density, variance += edge.weight * edge.weight;
      rests_x += f.graph.rests[source] & 255, rests_y += f.graph.rests[source] >> 8;
    });
    f.store_state(target, density, rests_x, rests_y);
    for (int32_t group = f.first_group; group < f.end_group; ++group) {
      Quad sum = {};
      f.graph.arrivals.in_order(target, [&](int32_t source) {
        const Quad share = f.share(group, source, kLandedEdge, source);
        const float weight = f.edge_of(source).weight;
        f.each_channel(group, [&](int c, int32_t) { sum.v[c] += weight * share.v[c]; });
      });
      f.store_noise(group, target, merge_scale(variance), sum);
    }
  }

  FLOWWARP_HD static void from_crowd(const Frame& f, int32_t target) {
    const int64_t* sums = f.graph.arrivals.sums_of(target);
    f.store_state(target, from_fixed(sums[kDensity]) * most_weight(sums),
                  static_cast<double>(sums[kRestsX]), static_cast<double>(sums[kRestsY]));
    for (int32_t group = f.first_group; group < f.end_group; ++group) {
      Quad sum = {};
      f.each_channel(
          group, [&](int c, int32_t channel) { sum.v[c] = from_fixed(sums[kChannel0 + channel]); });
      const float scale = sums[kSpoiled] ? NAN : merge_scale(from_fixed(sums[kVariance]));
      f.store_noise(group, target, scale, sum);
    }
  }
};

// Everything that a launch needs. It covers every pixel, of every block, of every item.
struct Step {
  Batch batch;
  Tensors tensors;
  Graph graph;

  template <class Phase>
  FLOWWARP_HD int32_t blocks() const {
    return Phase::kByChannel ? (batch.groups() + kGroupsPerThread - 1) / kGroupsPerThread : 1;
  }

  template <class Phase>
  FLOWWARP_HD void run(int32_t item, int32_t block, int32_t pixel) const {
    const int32_t first_group = block * kGroupsPerThread;
    Phase::run(
        Frame{batch, tensors.of_item(batch, item), graph.of_item(batch, item), batch.stream(item),
              first_group, lesser(first_group + kGroupsPerThread, batch.groups())},
        pixel);
  }
};

// Calls launch(phase) for each phase in turn. The first Layout::zeroed_bytes must be zero by then.
template <class Launch>
void launch_phases(Launch launch) {
  launch(Land{}), launch(Pull{}), launch(Split{}), launch(JoinCrowds{}), launch(Merge{});
}

// One thread of fill_normals().
FLOWWARP_HD void fill_pixel(const Batch& batch, Draw kind, float* out, int32_t item, int32_t group,
                            int32_t pixel) {
  const Quad z = normals(batch.stream(item), kind, group, pixel);
  float* first = out + (int64_t{item} * batch.channels + kGroup * group) * batch.pixels() + pixel;
  FLOWWARP_UNROLL
  for (int c = 0; c < kGroup; ++c) {
    if (c < batch.channels_in(group)) first[c * batch.pixels()] = z.v[c];
  }
}

}  // namespace flowwarp::cuda
