//go:build bench

package bench

import (
	"cmp"
	"flag"
	"fmt"
	"io"
	"maps"
	"math"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"text/tabwriter"
)

var (
	runsFlag = flag.Int("runs", 0, "how often to measure each side; 0 leaves it to each row")

	rows  = map[string]func(*testing.T){}
	lines []line
)

// register adds a row, which calls compare once or more. `make bench RUN=NAME` selects it.
func register(name string, row func(*testing.T)) { rows[name] = row }

func TestBench(t *testing.T) {
	for _, name := range slices.Sorted(maps.Keys(rows)) {
		t.Run(name, rows[name])
	}
	printTable(os.Stdout)
}

// comparison is one piece of work, done in two ways.
type comparison struct {
	runs    int
	figures []figure
	// quorate and baseline do the work once, and return a value for each figure.
	// What they start ends before the next run. baseline may be nil.
	quorate, baseline func(*testing.T) []float64
}

// figure is one line of the table.
type figure struct {
	what, unit string
	target     target
}

// target judges the two medians. A missed one shows in the table and fails
// nothing, since it may be the machine's doing.
type target struct {
	text string
	met  func(quorate, baseline float64) bool
}

func atMostTimes(k float64) target {
	return target{fmt.Sprintf("<= %.3gx", k), func(q, b float64) bool { return q <= k*b }}
}

func atLeastTimes(k float64) target {
	return target{fmt.Sprintf(">= %.3gx", k), func(q, b float64) bool { return q >= k*b }}
}

func atMostMore(d float64) target {
	return target{fmt.Sprintf("<= +%g", d), func(q, b float64) bool { return q <= b+d }}
}

func atMost(limit float64) target {
	return target{fmt.Sprintf("<= %g", limit), func(q, _ float64) bool { return q <= limit }}
}

type line struct {
	figure
	quorate, baseline samples
}

// compare measures both sides in turn, and swaps their order every run, so that
// a drifting machine favours neither.
func compare(t *testing.T, c comparison) {
	t.Helper()
	quorate, baseline := make([]samples, len(c.figures)), make([]samples, len(c.figures))
	type side struct {
		name    string
		measure func(*testing.T) []float64
		into    []samples
	}
	sides := []side{{"quorate", c.quorate, quorate}}
	if c.baseline != nil {
		sides = append(sides, side{"baseline", c.baseline, baseline})
	}
	for range cmp.Or(*runsFlag, c.runs) {
		for _, s := range sides {
			if !t.Run(s.name, func(t *testing.T) {
				values := s.measure(t)
				t.Log(values)
				for i, value := range values {
					s.into[i] = append(s.into[i], value)
				}
			}) {
				t.FailNow()
			}
		}
		slices.Reverse(sides)
	}
	for i, f := range c.figures {
		lines = append(lines, line{f, quorate[i], baseline[i]})
	}
}

type samples []float64

// quantile interpolates between the nearest two. It is NaN without samples.
func (s samples) quantile(q float64) float64 {
	if len(s) == 0 {
		return math.NaN()
	}
	sorted, at := slices.Sorted(slices.Values(s)), q*float64(len(s)-1)
	below, above := sorted[int(at)], sorted[int(math.Ceil(at))]
	return below + (above-below)*(at-math.Floor(at))
}

func (s samples) String() string {
	if len(s) == 0 {
		return "-"
	}
	return fmt.Sprintf("%s (%s to %s)", short(s.quantile(0.5)), short(slices.Min(s)), short(slices.Max(s)))
}

// short keeps three digits, and never uses an exponent for a large number.
func short(v float64) string {
	if v >= 100 {
		return strconv.FormatFloat(v, 'f', 0, 64)
	}
	return strconv.FormatFloat(v, 'g', 3, 64)
}

func printTable(out io.Writer) {
	fmt.Fprintf(out, "\n%d cores, %s/%s, %s. Medians, with the least and the most.\n\n", runtime.NumCPU(), runtime.GOOS, runtime.GOARCH, runtime.Version())
	table := tabwriter.NewWriter(out, 0, 0, 1, ' ', 0)
	row := func(cells ...string) { fmt.Fprintf(table, "| %s\t|\n", strings.Join(cells, "\t| ")) }
	row("work", "runs", "quorate", "baseline", "ratio", "target")
	row(slices.Repeat([]string{"---"}, 6)...)
	for _, l := range lines {
		q, b := l.quorate.quantile(0.5), l.baseline.quantile(0.5)
		ratio, verdict := "-", "-"
		if b > 0 && len(l.quorate) > 0 {
			ratio = short(q/b) + "x"
		}
		if l.target.met != nil && len(l.quorate) > 0 {
			verdict = l.target.text + map[bool]string{true: ": met", false: ": MISSED"}[l.target.met(q, b)]
		}
		row(l.what+", "+l.unit, strconv.Itoa(len(l.quorate)), l.quorate.String(), l.baseline.String(), ratio, verdict)
	}
	_ = table.Flush()
	fmt.Fprintln(out)
}
