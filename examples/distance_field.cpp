// Learns the signed distance to a flower's outline from points on it alone: the field is 0 there, rises along
// the normal, and has a slope of length 1 everywhere. Usage: distance_field DEVICE OUT.png
#include <stb/stb_image_write.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <complex>
#include <flatnet/flatnet.hpp>
#include <iostream>
#include <numbers>
#include <random>
#include <vector>

using namespace flatnet;
using Point = std::complex<double>;

constexpr std::size_t outline_points = 2000;
constexpr std::size_t side = 240;

Point outline(double turn) {
  const double angle = 2 * std::numbers::pi * turn;
  return Point(0.5, 0.5) + std::polar(0.28 + 0.08 * std::cos(5 * angle), angle);
}

double true_distance(Point place, const std::vector<Point>& edge) {
  double nearest = 1;
  for (const Point point : edge) nearest = std::min(nearest, std::norm(point - place));
  const Point offset = place - Point(0.5, 0.5);
  const bool inside =
      std::abs(offset) < std::abs(outline(std::arg(offset) / 2 / std::numbers::pi) - Point(0.5, 0.5));
  return std::sqrt(nearest) * (inside ? -1 : 1);
}

/// Blue inside and orange outside, with a band every 0.025.
void paint(std::vector<unsigned char>& pixels, double distance) {
  const double shade =
      (1 - std::exp(-150 * std::abs(distance))) * (0.88 + 0.12 * std::cos(80 * std::numbers::pi * distance));
  for (const double channel : distance < 0 ? std::array{110, 170, 255} : std::array{255, 185, 110})
    pixels.push_back(static_cast<unsigned char>(shade * channel));
}

int main(int argc, char** argv) {
  if (argc != 3) {
    std::cerr << "usage: distance_field DEVICE OUT.png\n";
    return 2;
  }
  std::vector<Point> edge;
  std::vector<double> on_edge;
  for (std::size_t i = 0; i < outline_points; ++i) {
    const double turn = static_cast<double>(i) / outline_points;
    const Point along = outline(turn + 1e-6) - edge.emplace_back(outline(turn));
    on_edge.insert(on_edge.end(), {edge.back().real(), edge.back().imag(), along.imag() / std::abs(along),
                                   -along.real() / std::abs(along)});
  }
  std::mt19937 random(1);
  std::vector<double> anywhere(2 * 40000);
  for (double& coordinate : anywhere) coordinate = static_cast<double>(random()) * 0x1p-32;

  // The slope alone allows fields that fold back. Starting from a circle's, which the network only corrects,
  // avoids them.
  NetworkBuilder builder = Network::input(2);
  builder.formula("(x - 0.5) ^ 2").reduce(Reduce::sum).name("square").from("input");
  builder.hash_grid({.levels = 6, .base = 4, .growth = 1.6})
      .dense(32, "softplus")
      .dense(1)
      .start(Start::zeros);
  Network start = builder.formula("sqrt(square) - 0.28 + x").build();
  start.set_labels({.inputs = {"x", "y"}, .targets = {"u"}});
  const Points edge_points{Tensor::over(on_edge, {outline_points, 4}), {"x", "y", "nx", "ny"}};
  // The last residual pushes the field away from 0, where it would otherwise leave small false islands.
  const std::vector<Term> terms{{{"30 * u", "d(u,x) - nx", "d(u,y) - ny"}, edge_points},
                                {{"sqrt(d(u,x)^2 + d(u,y)^2) - 1", "0.6 * exp(-25 * abs(u))"},
                                 {Tensor::over(anywhere, {anywhere.size() / 2, 2})}}};
  Trainer trainer(start, {.optimizer = Adam{.rate = 3e-3}, .batch = 1000, .rate_decay = RateDecay::cosine},
                  Device::named(argv[1]));
  const Progress last = trainer.fit(terms, {.epochs = 100});

  std::vector<double> places;
  for (std::size_t pixel = 0; pixel < side * side; ++pixel) {
    for (const std::size_t place : {pixel % side, pixel / side})
      places.push_back((static_cast<double>(place) + 0.5) / side);
  }
  std::vector<double> learnt(side * side);
  Evaluator(trainer.network()).run(places, learnt);
  std::vector<unsigned char> pixels;
  double error = 0;
  for (std::size_t first = 0; first < learnt.size(); first += side) {
    for (std::size_t pixel = first; pixel < first + side; ++pixel) {
      const double distance = true_distance({places[2 * pixel], places[2 * pixel + 1]}, edge);
      error += std::abs(learnt[pixel] - distance) / (side * side);
      paint(pixels, distance);
    }
    for (std::size_t pixel = first; pixel < first + side; ++pixel) paint(pixels, learnt[pixel]);
  }
  std::cout << "the mean error is " << error << " after " << last.seconds << " s\n";
  return stbi_write_png(argv[2], 2 * side, side, 3, pixels.data(), 0) != 0 && error < 0.005 ? 0 : 1;
}
