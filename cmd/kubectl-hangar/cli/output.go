package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"text/tabwriter"
	"time"

	"github.com/dustin/go-humanize"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/duration"
	"k8s.io/cli-runtime/pkg/printers"
	"sigs.k8s.io/yaml"
)

// Results go to standard output. Progress, questions and errors go to standard error.

const (
	formatJSON = "json"
	formatYAML = "yaml"
)

// A colour is a terminal's code for one. All have the same length, so the cells of a column stay aligned.
type colour string

const (
	plain  colour = "39"
	red    colour = "31"
	green  colour = "32"
	yellow colour = "33"
)

// paint colours a text if it goes to a terminal whose user has not turned colours off.
func paint(to io.Writer, with colour, text string) string {
	if !printers.IsTerminal(to) || os.Getenv("NO_COLOR") != "" || os.Getenv("TERM") == "dumb" {
		return text
	}
	return "\x1b[" + string(with) + "m" + text + "\x1b[0m"
}

// oneLine makes a text safe for a table and a terminal. A tenant can choose parts of a condition's message.
func oneLine(text string) string {
	return printers.EscapeTerminal(strings.Join(strings.Fields(text), " "))
}

func (a *app) say(format string, args ...any) {
	_, _ = fmt.Fprintf(a.ErrOut, format+"\n", args...) // there is nowhere left to report that
}

// show writes a result: the value if --output asks for that, and otherwise the text, whose tabs separate columns.
func show[T any](a *app, value T, text string) error {
	if a.format.value != "" {
		return encode(a.Out, a.format.value, value)
	}
	table := tabwriter.NewWriter(a.Out, 0, 0, 3, ' ', 0)
	if _, err := io.WriteString(table, text); err != nil {
		return err
	}
	return table.Flush()
}

func encode[T any](to io.Writer, format string, value T) error {
	if format == formatJSON {
		encoder := json.NewEncoder(to)
		encoder.SetIndent("", "  ")
		encoder.SetEscapeHTML(false)
		return encoder.Encode(value)
	}
	text, err := yaml.Marshal(value)
	if err != nil {
		return err
	}
	_, err = to.Write(text)
	return err
}

// showNext is show for one of a stream of results.
func showNext[T any](a *app, value T, text string) error {
	if a.format.value == formatYAML {
		if _, err := io.WriteString(a.Out, "---\n"); err != nil {
			return err
		}
	}
	return show(a, value, text)
}

// row is one line of a table. An empty cell gets a dash, so that a script can split on spaces.
func row(cells ...string) string {
	for i, cell := range cells {
		if cell == "" {
			cells[i] = "-"
		}
	}
	return strings.Join(cells, "\t") + "\n"
}

func bytesText(count int64) string {
	if count == 0 {
		return ""
	}
	return strings.ReplaceAll(humanize.IBytes(uint64(count)), " ", "")
}

func ageText(at *metav1.Time) string {
	if at.IsZero() {
		return ""
	}
	return duration.HumanDuration(max(time.Since(at.Time), 0))
}

// timeText gives a moment in UTC, and how far off it is.
func timeText(at time.Time) string {
	exact := at.UTC().Format(time.RFC3339)
	if left := time.Until(at); left > 0 {
		return fmt.Sprintf("%s (in %s)", exact, duration.HumanDuration(left))
	}
	return fmt.Sprintf("%s (%s ago)", exact, duration.HumanDuration(time.Since(at)))
}

// whileSlow says what the program is doing, once that has taken two seconds and then every five, until the result is called.
func (a *app) whileSlow(note func() string) (stop func()) {
	ended := make(chan struct{})
	var speaker sync.WaitGroup
	speaker.Go(func() {
		for silence := 2 * time.Second; ; silence = 5 * time.Second {
			select {
			case <-ended:
				return
			case <-time.After(silence):
				a.say("%s ...", note())
			}
		}
	})
	return func() {
		close(ended)
		speaker.Wait()
	}
}

func says(note string) func() string { return func() string { return note } }
