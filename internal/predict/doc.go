// Package predict guesses what a job that has no plan will read next.
//
// A Forecaster's predictors each imagine a chain of coming reads, and it acts on those that have
// been right. A Runner keeps one going beside the engine.
package predict
