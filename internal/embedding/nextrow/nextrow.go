// Package nextrow guesses which ids will miss a cache soon, so that they can be fetched ahead.
package nextrow

import "gofetch/internal/embedding/evict"

// A Guess is an id, and the guesser's confidence that it will be requested within its window.
type Guess struct {
	ID         evict.ID
	Confidence float32
}

// A Guesser follows one stream of requests. It is not safe for concurrent use.
type Guesser interface {
	// Observe records a request.
	Observe(id evict.ID)
	// Forget drops what is known of id, which may then name another row. Until what others knew of it
	// has faded, it may still be guessed.
	Forget(id evict.ID)
	// Guess names ids that are not cached, the likeliest first. The result is valid until the next call.
	Guess(cached func(evict.ID) bool) []Guess
}
