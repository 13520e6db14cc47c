package cli

import (
	"gofetch/internal/config"
	"gofetch/internal/source/shared"
)

// checked also refuses settings whose fault an engine would only meet once the job is running.
func checked(settings func() (config.Settings, error)) func() (config.Settings, error) {
	return func() (config.Settings, error) {
		chosen, err := settings()
		if err == nil {
			err = shared.Check(chosen)
		}
		return chosen, err
	}
}
