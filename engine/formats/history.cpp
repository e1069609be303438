// Saves a training history as a CSV log or as an SVG chart.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include <array>
#include <functional>
#include "core/basics.hpp"
#include "core/float_environment.hpp"
#include "flatnet/files.hpp"
#include "formats/file.hpp"

namespace flatnet {
namespace {

using History = std::span<const EpochRecord>;
using Figure = std::function<double(const EpochRecord&)>;

constexpr double chart_width = 720;
constexpr double chart_height = 420;
constexpr double plot_left = 80;
constexpr double plot_right = chart_width - 28;
constexpr double plot_top = 44;
constexpr double plot_bottom = chart_height - 52;

bool has(History history, const Figure& figure) {
  return std::ranges::any_of(history, [&](const EpochRecord& each) { return std::isfinite(figure(each)); });
}

/// Returns a figure for the loss of each term that any epoch had.
std::vector<Figure> term_figures(History history) {
  std::vector<Figure> figures;
  for (const EpochRecord& record : history) {
    while (figures.size() < record.term_losses.size()) {
      figures.emplace_back([term = figures.size()](const EpochRecord& each) {
        return term < each.term_losses.size() ? each.term_losses[term] : unmeasured;
      });
    }
  }
  return figures;
}

void write_text(const std::string& text, const std::filesystem::path& path) {
  FileWriter file(path);
  file.write(text);
  file.commit();
}

/// An axis of the chart, which maps values from `low` to `high` to coordinates from `start` to `end`.
struct Scale {
  double low;
  double high;
  double start;
  double end;
  bool logarithmic = false;

  double operator()(double value) const {
    const auto bent = [&](double x) { return logarithmic ? std::log(x) : x; };
    return std::lerp(start, end, (bent(value) - bent(low)) / (bent(high) - bent(low)));
  }

  /// Returns a few round values on the axis, at least `finest` apart.
  [[nodiscard]] std::vector<double> ticks(double finest) const {
    std::vector<double> found;
    if (logarithmic) {
      const double decades = std::log10(high) - std::log10(low);
      const int step = static_cast<int>(std::ceil(decades / 8));
      for (int power = static_cast<int>(std::floor(std::log10(low))); power <= std::log10(high);
           power += step) {
        for (const double digit : {1, 2, 5}) {
          if (digit == 1 || decades < 3) found.push_back(digit * std::pow(10, power));
        }
      }
    } else {
      const double rough = std::max((high - low) / 8, finest);
      const double unit = std::pow(10, std::floor(std::log10(rough)));
      const double step = unit * (rough <= unit ? 1 : rough <= 2 * unit ? 2 : rough <= 5 * unit ? 5 : 10);
      for (int index = 0; index <= 9; ++index) found.push_back((std::floor(low / step) + index) * step);
    }
    std::erase_if(found, [&](double value) { return value < low || value > high; });
    return found;
  }
};

/// Returns the vertical axis. It is logarithmic if the losses span more than a factor of 10.
Scale loss_scale(History history) {
  double low = HUGE_VAL;
  double high = -HUGE_VAL;
  for (const EpochRecord& record : history) {
    std::vector losses{record.loss, record.validation_loss};
    // A term that is met exactly would rule out a logarithmic scale.
    std::ranges::copy_if(record.term_losses, std::back_inserter(losses),
                         [](double loss) { return loss != 0; });
    for (const double loss : losses) {
      if (!std::isfinite(loss)) continue;
      low = std::min(low, loss);
      high = std::max(high, loss);
    }
  }
  if (low > high) return {0, 1, plot_bottom, plot_top};
  if (low > 0 && high > 10 * low) return {low / 1.2, high * 1.2, plot_bottom, plot_top, true};
  const double margin = std::max({(high - low) / 20, std::abs(high) / 1000, 1e-30});
  return {low - margin, high + margin, plot_bottom, plot_top};
}

std::string label(double x, double y, const char* anchor, const std::string& text) {
  return fmt::format("<text x=\"{:.1f}\" y=\"{:.1f}\" text-anchor=\"{}\">{}</text>\n", x, y, anchor, text);
}

std::string rule(double x1, double y1, double x2, double y2, const char* colour, double thickness = 1) {
  return fmt::format("<path d=\"M{:.1f} {:.1f}L{:.1f} {:.1f}\" stroke=\"{}\" stroke-width=\"{}\"/>\n", x1, y1,
                     x2, y2, colour, thickness);
}

std::string axes(const Scale& x, const Scale& y) {
  std::string svg;
  for (const double loss : y.ticks(0)) {
    svg += rule(plot_left, y(loss), plot_right, y(loss), "#e2e2e2");
    svg += label(plot_left - 8, y(loss) + 4, "end", fmt::format("{:.5g}", loss));
  }
  for (const double epoch : x.ticks(1)) {
    svg += rule(x(epoch), plot_bottom, x(epoch), plot_bottom + 5, "#555");
    svg += label(x(epoch), plot_bottom + 20, "middle", fmt::format("{:.0f}", epoch));
  }
  return svg + rule(plot_left, plot_bottom, plot_right, plot_bottom, "#555") +
         label((plot_left + plot_right) / 2, chart_height - 12, "middle", "epoch") +
         label(12, plot_top - 18, "start", y.logarithmic ? "loss (log scale)" : "loss");
}

/// A long history keeps only the lowest and highest point of each run of epochs, which looks the same.
std::string curve(History history, const Figure& figure, const Scale& x, const Scale& y, const char* colour) {
  std::string points;
  const auto add = [&](const EpochRecord& record) {
    if (std::isfinite(y(figure(record))))
      points += fmt::format("{:.1f},{:.1f} ", x(static_cast<double>(record.epoch)), y(figure(record)));
  };
  const std::size_t run = ceil_div(history.size(), 1200);
  for (std::size_t first = 0; first < history.size(); first += run) {
    const History part = history.subspan(first, std::min(run, history.size() - first));
    const auto [lowest, highest] = std::ranges::minmax_element(part, {}, figure);
    add(*std::min(lowest, highest));
    // A polyline needs two points, even if they coincide.
    if (lowest != highest || history.size() == 1) add(*std::max(lowest, highest));
  }
  return fmt::format(
      "<polyline points=\"{}\" fill=\"none\" stroke=\"{}\" stroke-width=\"{}\" stroke-linejoin=\"round\" "
      "stroke-linecap=\"round\"/>\n",
      points, colour, history.size() == 1 ? 7 : 2);
}

std::string legend(double x, const char* colour, const char* name) {
  return rule(x, plot_top - 22, x + 22, plot_top - 22, colour, 2) +
         label(x + 28, plot_top - 18, "start", name);
}

}  // namespace

void save_log(History history, const std::filesystem::path& path) {
  const DefaultVectorFloats floats;
  std::vector<Figure> figures{&EpochRecord::loss};
  std::string text = "epoch,loss";
  for (const auto& [name, figure] : {std::pair(",validation_loss", &EpochRecord::validation_loss),
                                     std::pair(",validation_accuracy", &EpochRecord::validation_accuracy)}) {
    if (!has(history, figure)) continue;
    figures.emplace_back(figure);
    text += name;
  }
  for (std::size_t term = 0; const Figure& figure : term_figures(history)) {
    figures.push_back(figure);
    text += fmt::format(",term_{}", ++term);
  }
  for (const EpochRecord& record : history) {
    text += fmt::format("\n{}", record.epoch);
    for (const Figure& figure : figures)
      text += std::isnan(figure(record)) ? "," : fmt::format(",{}", figure(record));
  }
  write_text(text + '\n', path);
}

void save_loss_curve(History history, const std::filesystem::path& path) {
  const DefaultVectorFloats floats;
  constexpr const char* blue = "#1f66b0";
  constexpr const char* orange = "#d9730d";
  const double first = history.empty() ? 1 : static_cast<double>(history.front().epoch);
  const double last = history.empty() ? 1 : static_cast<double>(history.back().epoch);
  const Scale x{first - 1, std::max(first, last), plot_left, plot_right};
  const Scale y = loss_scale(history);
  std::string svg = fmt::format(
      "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{0}\" height=\"{1}\" viewBox=\"0 0 {0} {1}\" "
      "font-family=\"sans-serif\" font-size=\"13\" fill=\"#222\">\n<title>Loss by epoch</title>\n"
      "<rect width=\"{0}\" height=\"{1}\" fill=\"white\"/>\n",
      chart_width, chart_height);
  svg += axes(x, y) + curve(history, &EpochRecord::loss, x, y, blue) + legend(190, blue, "training");
  const std::vector<Figure> terms = term_figures(history);
  constexpr std::array colours{"#2e8b57", "#b03a8c", "#8a6d1a", "#17a2b8", "#c0392b", "#6a4fb3"};
  for (std::size_t term = 0; terms.size() > 1 && term < terms.size(); ++term) {
    const char* const colour = colours.at(term % colours.size());
    svg += curve(history, terms[term], x, y, colour);
    // The legend stands in the corner that a falling loss leaves empty.
    const double down = plot_top + 14 + 16 * static_cast<double>(term);
    if (term < colours.size())
      svg += rule(plot_right - 80, down - 4, plot_right - 58, down - 4, colour, 2) +
             label(plot_right - 52, down, "start", fmt::format("term {}", term + 1));
  }
  if (has(history, &EpochRecord::validation_loss)) {
    const EpochRecord& best = *std::ranges::min_element(history, {}, [](const EpochRecord& record) {
      return std::isnan(record.validation_loss) ? HUGE_VAL : record.validation_loss;
    });
    const auto ring = [&](double across, double down) {
      return fmt::format("<circle cx=\"{:.1f}\" cy=\"{:.1f}\" r=\"5\" fill=\"none\" stroke=\"#222\"/>\n",
                         across, down);
    };
    svg += curve(history, &EpochRecord::validation_loss, x, y, orange) + legend(295, orange, "validation");
    svg += ring(x(static_cast<double>(best.epoch)), y(best.validation_loss)) + ring(420, plot_top - 22);
    svg += label(432, plot_top - 18, "start",
                 fmt::format("lowest: {:.4g} at epoch {}", best.validation_loss, best.epoch));
  }
  write_text(svg + "</svg>\n", path);
}

}  // namespace flatnet
