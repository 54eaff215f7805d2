package dbt_smartlake;

import java.io.File;
import java.io.IOException;
import java.io.RandomAccessFile;
import java.util.Iterator;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.Path;

/**
 * Commits to a disk that several engines write, as those of a team with a shared catalog do.
 *
 * Delta looks whether a version is free and then renames its file, so two JVMs can both take it, and one commit is lost.
 * Here both steps happen under a lock of the operating system. Janino compiles this file.
 */
public class LockingLogStore extends LocalLogStore {
    public LockingLogStore(Configuration conf) {
        super(conf);
    }

    public void write(Path path, Iterator actions, Boolean overwrite, Configuration conf) throws IOException {
        File folder = new File(path.getParent().toUri().getPath());
        if (overwrite.booleanValue() || !folder.isDirectory()) {
            super.write(path, actions, overwrite, conf);
            return;
        }
        // A JVM holds such a lock for all of its threads.
        synchronized (folder.getCanonicalPath().intern()) {
            RandomAccessFile lock = new RandomAccessFile(new File(folder, ".smartlake.lock"), "rw");
            try {
                lock.getChannel().lock();
                super.write(path, actions, overwrite, conf);
            } finally {
                lock.close();
            }
        }
    }
}
