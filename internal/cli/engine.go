package cli

import (
	"github.com/spf13/cobra"

	"gofetch/internal/engine"
	"gofetch/internal/logging"
	"gofetch/internal/protocol"
	"gofetch/internal/supervisor"
)

func engineCommand() *cobra.Command {
	return &cobra.Command{
		Use:    supervisor.EngineCommand,
		Hidden: true,
		Args:   cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx, in, err := supervisor.Inherit(cmd.Context())
			if err != nil {
				return err
			}
			logging.Profile(func() { engine.Run(ctx, in.Board, in.Listener, in.Settings) })
			in.Board.Stopping.Store(protocol.StopFinished)
			return nil
		},
	}
}
