package cli

import "github.com/spf13/cobra"

func commands() []*cobra.Command {
	return []*cobra.Command{
		runCommand(),
		engineCommand(),
		daemonCommand(),
		statusCommand(),
		statsCommand(),
		topCommand(),
		reportCommand(),
		doctorCommand(),
		benchCommand(),
		benchMountCommand(),
		simCommand(),
		trainCommand(),
		traceCommand(),
		serveTableCommand(),
		warmCommand(),
		cacheCommand(),
	}
}
