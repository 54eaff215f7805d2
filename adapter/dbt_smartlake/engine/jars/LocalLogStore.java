package dbt_smartlake;

import io.delta.storage.HDFSLogStore;
import java.io.File;
import java.io.FileNotFoundException;
import java.io.IOException;
import java.util.ArrayList;
import java.util.Collections;
import java.util.Iterator;
import java.util.List;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.ChecksumFileSystem;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.Path;

/**
 * Lists a log on the local disk by its names, and looks only at the files that Delta has asked for.
 *
 * Delta's own store gets the status of every file first, several times for each load. A started model adds tens of
 * thousands of commits a day, and so would get ever slower. Janino compiles this file.
 */
public class LocalLogStore extends HDFSLogStore {
    public LocalLogStore(Configuration conf) {
        super(conf);
    }

    public Iterator listFrom(Path first, Configuration conf) throws IOException {
        Path folder = first.getParent();
        String[] names = new File(folder.toUri().getPath()).list();
        if (names == null) {  // Delta's says why.
            return super.listFrom(first, conf);
        }
        String from = first.getName();
        List wanted = new ArrayList(), found = new ArrayList();
        for (String name : names) {
            if (name.compareTo(from) >= 0) {
                wanted.add(name);
            }
        }
        Collections.sort(wanted);
        FileSystem disk = folder.getFileSystem(conf);
        for (Object name : wanted) {
            Path file = new Path(folder, new Path(null, null, (String) name));
            try {
                if (!ChecksumFileSystem.isChecksumFile(file)) {
                    found.add(disk.getFileStatus(file));
                }
            } catch (FileNotFoundException gone) {
                // Log cleanup has taken it meanwhile.
            }
        }
        return found.iterator();
    }
}
