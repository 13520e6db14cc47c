package s3

import (
	"cmp"
	"os"
	"slices"
	"strings"

	awsconfig "github.com/aws/aws-sdk-go-v2/config"
	"gopkg.in/ini.v1"
)

// awsFiles gives the settings that boto3 reads from the config and credentials files and the AWS SDK drops or alters.
type awsFiles struct {
	configPath, credentialsPath string
	config, credentials         *ini.File
}

func readAWSFiles() awsFiles {
	configPath := cmp.Or(pathIn("AWS_CONFIG_FILE"), awsconfig.DefaultSharedConfigFilename())
	credentialsPath := cmp.Or(pathIn("AWS_SHARED_CREDENTIALS_FILE"), awsconfig.DefaultSharedCredentialsFilename())
	return awsFiles{configPath, credentialsPath, readINI(configPath), readINI(credentialsPath)}
}

// pathIn returns the path in a variable. A container's manifest sets variables with no shell to expand "~" or "$HOME".
func pathIn(variable string) string {
	path := os.Getenv(variable)
	if _, err := os.Stat(path); err == nil {
		return path
	}
	if below, found := strings.CutPrefix(path, "~/"); found {
		path = "$HOME/" + below
	}
	return os.ExpandEnv(path)
}

// readINI keeps values as they are written. A file that cannot be read counts as empty, as it does for the SDK.
func readINI(path string) *ini.File {
	file, err := ini.LoadSources(ini.LoadOptions{
		AllowNestedValues: true, InsensitiveKeys: true, SkipUnrecognizableLines: true, ChildSectionDelimiter: "\n",
		IgnoreInlineComment: true, IgnoreContinuation: true, PreserveSurroundedQuote: true,
	}, path)
	if err != nil {
		return ini.Empty()
	}
	return file
}

// section returns the config file's section whose title has these words, or nil.
func (f awsFiles) section(title ...string) *ini.Section {
	for _, section := range f.config.Sections() {
		if slices.Equal(strings.Fields(section.Name()), title) {
			return section
		}
	}
	return nil
}

// key returns a profile's setting, or nil. The credentials file overrides the config file.
func (f awsFiles) key(profile, name string) *ini.Key {
	sections := []*ini.Section{f.credentials.Section(profile), f.section("profile", profile)}
	if profile == awsconfig.DefaultSharedConfigProfile {
		sections = append(sections, f.section(profile))
	}
	for _, section := range sections {
		if section != nil && section.HasKey(name) {
			return section.Key(name)
		}
	}
	return nil
}

// s3Settings returns the settings that are indented below a profile's "s3 =", in lower case.
func (f awsFiles) s3Settings(profile string) map[string]string {
	settings := map[string]string{}
	if key := f.key(profile, "s3"); key != nil {
		for _, line := range key.NestedValues() {
			name, value, _ := strings.Cut(strings.ToLower(line), "=")
			settings[strings.TrimSpace(name)] = strings.TrimSpace(value)
		}
	}
	return settings
}
