package report

import (
	"fmt"
	"math"
	"slices"
	"strings"
)

// The plot's area within its picture, in the picture's own units.
const (
	plotLeft, plotRight = 62.0, 468.0
	plotTop, plotBottom = 12.0, 196.0
	// Up to markLimit points of a line are marked. The others show only under the pointer.
	markLimit = 24
)

// chart is a line chart, laid out for page.html to draw.
type chart struct {
	Title, XTitle  string
	XTicks, YTicks []tick
	Lines          []line
}

type tick struct {
	At    float64
	Label string
}

type line struct {
	Name, Path string
	Style      int
	Marked     bool
	Dots       []dot
}

type dot struct {
	X, Y  float64
	Label string
}

// series is a line's values. A NaN is a gap.
type series struct {
	name string
	x, y []float64
}

// axis formats the values along one side. With most set, it ends there.
type axis struct {
	format func(float64) string
	most   float64
	log    bool
}

// scale places values between two ends.
func (a axis) scale(values []float64, from, to float64) (place func(float64) float64, ticks []tick) {
	values = slices.DeleteFunc(slices.Clone(values), math.IsNaN)
	low, high := 0.0, max(slices.Max(append(values, 0)), a.most)
	along := func(x float64) float64 { return x }
	var levels []float64
	if a.log {
		along = math.Log10
		low, high = math.Floor(along(slices.Min(values))), math.Ceil(along(high))
		for power := low; power <= high; power += math.Ceil((high - low) / 6) {
			levels = append(levels, math.Pow(10, power))
		}
	} else {
		step := niceStep(high / 4)
		count := max(math.Ceil(high/step-1e-9), 1)
		for i := range int(count) + 1 {
			levels = append(levels, float64(i)*step)
		}
		high = count * step
	}
	place = func(x float64) float64 {
		return math.Round(10*(from+(to-from)*max(along(x)-low, 0)/(high-low))) / 10
	}
	for _, level := range levels {
		ticks = append(ticks, tick{place(level), a.format(level)})
	}
	return place, ticks
}

// niceStep is the least of 1, 2, 2.5 and 5 times a power of ten that is at least so long.
func niceStep(least float64) float64 {
	if least < 1e-9 {
		return 1
	}
	power := math.Pow(10, math.Floor(math.Log10(least)))
	for _, factor := range []float64{1, 2, 2.5, 5} {
		if factor*power >= least {
			return factor * power
		}
	}
	return 10 * power
}

// plot leaves out the series that have nothing to show, and returns no chart if none has.
func plot(title, xTitle string, x, y axis, all ...series) []chart {
	var xs, ys []float64
	all = slices.DeleteFunc(all, func(s series) bool { return !slices.ContainsFunc(s.y, func(v float64) bool { return !math.IsNaN(v) }) })
	for _, s := range all {
		xs, ys = append(xs, s.x...), append(ys, s.y...)
	}
	if len(all) == 0 {
		return nil
	}
	c := chart{Title: title, XTitle: xTitle}
	placeX, xTicks := x.scale(xs, plotLeft, plotRight)
	placeY, yTicks := y.scale(ys, plotBottom, plotTop)
	c.XTicks, c.YTicks = xTicks, yTicks
	for style, s := range all {
		l, pen := line{Name: s.name, Style: style % 8}, "M"
		var path strings.Builder
		for i, value := range s.y {
			if math.IsNaN(value) {
				pen = "M"
				continue
			}
			d := dot{placeX(s.x[i]), placeY(value), fmt.Sprintf("%s: %s at %s", s.name, y.format(value), x.format(s.x[i]))}
			fmt.Fprintf(&path, "%s%g %gh0", pen, d.X, d.Y) // h0 draws a point that stands alone
			l.Dots, pen = append(l.Dots, d), "L"
		}
		l.Path, l.Marked = path.String(), len(l.Dots) <= markLimit
		c.Lines = append(c.Lines, l)
	}
	return []chart{c}
}

// bars is a bar chart.
type bars struct {
	Title string
	Bars  []bar
}

type bar struct {
	Name, Label string
	Width       float64 // a value, until layOut makes it a percentage
	Marked      bool
}

func (b bars) layOut() bars {
	most := 1e-12
	for _, one := range b.Bars {
		most = max(most, one.Width)
	}
	for i := range b.Bars {
		b.Bars[i].Width = math.Round(1000*max(b.Bars[i].Width, 0)/most) / 10
	}
	return b
}
