package predict

import "math/bits"

const (
	// Depths are grouped by powers of two, up to the largest top-k.
	depthGroups = 13
	// Grades up to surest group a predictor's own likelihoods, and a link below sure is a fork.
	sure, surest = 3, 4
	// rejoined is the grade of a link beyond a fork that other branches lead to as well.
	rejoined = 5
	grades   = 6
)

func depthGroup(depth int) int { return min(bits.Len(uint(depth)), depthGroups) - 1 }

func gradeOf(chance float32) (grade int) {
	for grade < surest && chance >= [...]float32{0.3, 0.55, 0.75, 0.9}[grade] {
		grade++
	}
	return grade
}

// typical is a likelihood that stands for each grade.
var typical = [grades]float32{0.2, 0.45, 0.65, 0.85, 1, 0.65}

// tally is a count that fades.
type tally struct{ right, all float32 }

// trust is how often a predictor has lately been right, by how far ahead it looked and how sure it
// was. That, and not its own word, is the confidence in its next guess.
type trust struct {
	byDepth [depthGroups]tally
	byGrade [depthGroups][grades]tally
}

// standing holds, for each group of depths, 1 + the grade that a guess had there, or 0.
type standing [depthGroups]uint8

// each calls visit with the tallies that a guess belongs to.
func (t *trust) each(s *standing, visit func(t *tally, memory float32)) {
	for group, grade := range s {
		if grade > 0 {
			// One break in an order makes a whole chain wrong, so a deep tally needs a longer memory.
			memory := 32 + float32(int(4)<<group)
			visit(&t.byDepth[group], memory)
			visit(&t.byGrade[group][grade-1], memory)
		}
	}
}

// doubt counts a guess as soon as it is due, and as wrong unless it is later credited. Waiting for
// its deadline would flatter a predictor, since right guesses are judged sooner than wrong ones.
func (t *trust) doubt(s *standing) {
	t.each(s, func(t *tally, memory float32) { t.right, t.all = t.right-t.right/memory, t.all-t.all/memory+1 })
}

func (t *trust) credit(s *standing) {
	t.each(s, func(t *tally, _ float32) { t.right = min(t.right+1, t.all) })
}

// outlook gives the confidence for each grade, one group of depths after another.
type outlook struct {
	confidence [grades]float32
	accuracy   float32
	ceiling    [grades]float32
}

// deepen moves to the next group. With little to go on, a grade leans on its group, and a group on
// the one before it. No group is trusted much more than a nearer one that has a record.
func (o *outlook) deepen(t *trust, group int) {
	o.accuracy = (t.byDepth[group].right + 0.9*o.accuracy) / (t.byDepth[group].all + 1)
	for grade, seen := range t.byGrade[group] {
		if group == 0 {
			o.ceiling[grade] = 1
		}
		o.confidence[grade] = min((seen.right+2*o.accuracy*typical[grade])/(seen.all+2), o.ceiling[grade])
		if seen.all >= 2 {
			o.ceiling[grade] = o.confidence[grade] + 0.05
		}
	}
}
