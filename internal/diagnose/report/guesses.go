package report

import (
	"fmt"
	"strings"

	"github.com/dustin/go-humanize"

	"gofetch/internal/stats"
)

func (s Summary) guessLines() []string {
	var parts []string
	names := []string{"Markov", "the GRU"}
	for i, p := range []stats.PredictorTotals{s.Guesses.Markov, s.Guesses.GRU} {
		if p.Right+p.Wrong > 0 {
			parts = append(parts, fmt.Sprintf("%s guessed %s files, %s rightly", names[i], humanize.Comma(p.Right+p.Wrong), Percent(p.Accuracy)))
		}
	}
	if len(parts) == 0 {
		return nil
	}
	return []string{fmt.Sprintf("%s; wrong guesses read %s", strings.Join(parts, "; "), Bytes(s.Guesses.WastedBytes))}
}
