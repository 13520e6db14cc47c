package protocol

import (
	"log/slog"
	"regexp"
	"slices"
)

// notesOfAKind keeps a trouble that repeats for many files or folders from crowding out the others.
const notesOfAKind = 2

// particulars are what notes of one kind differ in: quoted names, brackets, and a cause after a colon.
var particulars = regexp.MustCompile(`(?s)"(\\.|[^"\\])*("|$)|\([^)]*\)|: .*`)

// Note keeps a sentence for the summary, once. Only the log gets those past notesOfAKind.
// Only one goroutine may call it at a time.
func (b *Board) Note(sentence string) {
	sentence = WithURLs(sentence)
	if room := len(b.notes[0]) - 1; len(sentence) > room {
		// The reason often follows a long path, so the middle goes.
		const gap = "..."
		half := (room - len(gap)) / 2
		sentence = sentence[:half] + gap + sentence[len(sentence)-half:]
	}
	kept := b.Notes()
	if slices.Contains(kept, sentence) {
		return
	}
	slog.Info("note", "text", sentence)
	kind, alike := particulars.ReplaceAllString(sentence, ""), 0
	for _, note := range kept {
		if particulars.ReplaceAllString(note, "") == kind {
			alike++
		}
	}
	if alike < notesOfAKind && len(kept) < len(b.notes) {
		setText(b.notes[len(kept)][:], sentence)
		b.notesUsed.Add(1)
	}
}

// Notes are the sentences that Note has kept, oldest first. The slice is never nil.
func (b *Board) Notes() []string {
	notes := []string{}
	for i := range min(int(b.notesUsed.Load()), len(b.notes)) {
		notes = append(notes, text(b.notes[i][:]))
	}
	return notes
}
