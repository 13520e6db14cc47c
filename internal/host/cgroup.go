package host

import (
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/prometheus/procfs"
)

// cgroup is a control group's folder.
type cgroup struct {
	folder string
	v2     bool
}

// procAt returns the proc file system below a root. If there is none, all that is read from it fails.
func procAt(root string) procfs.FS {
	proc, _ := procfs.NewFS(path.Join(root, "proc"))
	return proc
}

// cgroups returns this process's group for a controller, and that group's ancestors.
func cgroups(root string, mounts Mounts, controller string) (groups []cgroup) {
	self, err := procAt(root).Self()
	if err != nil {
		return nil
	}
	memberships, _ := self.Cgroups() // without them only the host's limits count
	for _, member := range memberships {
		v2 := len(member.Controllers) == 0
		for _, m := range mounts {
			v1 := m.Type == "cgroup" && slices.Contains(member.Controllers, controller) && slices.Contains(strings.Split(m.Options, ","), controller)
			if !v1 && (!v2 || m.Type != "cgroup2") || !Within(member.Path, m.Root) {
				continue
			}
			for own := path.Join("/", strings.TrimPrefix(member.Path, m.Root)); ; own = path.Dir(own) {
				groups = append(groups, cgroup{path.Join(root, m.Point, own), v2})
				if own == "/" {
					break
				}
			}
		}
	}
	return groups
}

// number reads a file that holds one number. A missing file, or "max", is none.
func (g cgroup) number(name string) (int64, bool) {
	n, err := strconv.ParseInt(attribute(g.folder, name), 10, 64)
	return n, err == nil
}

// table reads a file that has a name and a number on each line.
func (g cgroup) table(name string) map[string]int64 {
	values := map[string]int64{}
	for line := range strings.Lines(attribute(g.folder, name)) {
		if fields := strings.Fields(line); len(fields) == 2 {
			values[fields[0]], _ = strconv.ParseInt(fields[1], 10, 64)
		}
	}
	return values
}
